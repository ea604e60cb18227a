"""Which tensor an access belongs to, and whether it lies inside that tensor.

An access past the end of a row lands in the next row, which is valid memory. Only the tensor's
shape shows that it is wrong, and the PTX has no shapes. Read these modules in this order:

| module | its job |
| --- | --- |
| `views` | what is known of a tensor or a pointer: a `TensorView` |
| `provenance` | works out the view of each value, by following the ops that make it |
| `layouts`, `matching`, `replay`, `carried` | its cases: layouts, `make_tensor`, tiling, loops |
| `pointers` | its case of arithmetic on pointers |
| `accesses` | the ops that touch memory, each with the view of the elements that it touches |
| `rows` | the views of a bulk copy, which has only a pointer and a length |
| `overlays` | annotates each recast tensor that reaches past its field of a struct |
| `bounds` | turns each access into `bounds` annotations |
| `wraps` | the `overflow` annotations |
"""
