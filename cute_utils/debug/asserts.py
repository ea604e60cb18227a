def library_assert(tag, condition, message, args):
    pass
