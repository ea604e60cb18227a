"""The order that streams and events give, against CUDA's rules."""

import pytest

from cute_utils.launches import streams
from cute_utils.launches.captures import CapturedGraph
from cute_utils.launches.streams import DEFAULT, Event, Stream


def recorded(stream):
    event = Event()
    event.record(stream)
    return event


def test_a_stream_keeps_its_own_order():
    stream = Stream()
    first = stream.submit("first")
    second = stream.submit("second")
    assert first.is_before(second)
    assert not second.is_before(first)
    assert not first.is_before(first)


@pytest.mark.parametrize("blocking", [False, True])
def test_only_a_blocking_stream_takes_turns_with_the_default_one(blocking):
    side = Stream(blocking=blocking)
    first = DEFAULT.submit("first")
    second = side.submit("second")
    third = DEFAULT.submit("third")
    assert first.is_before(second) == second.is_before(third) == blocking


def test_two_blocking_streams_are_not_ordered():
    assert not Stream(blocking=True).submit("one").is_before(Stream(blocking=True).submit("other"))


def test_an_event_holds_the_work_before_its_record():
    producer, consumer = Stream(), Stream()
    early = producer.submit("early")
    event = recorded(producer)
    late = producer.submit("late")
    consumer.wait(event)
    use = consumer.submit("use")
    assert (early.is_before(use), late.is_before(use)) == (True, False)


def test_order_passes_through_a_stream_that_does_no_work():
    first, middle, last = Stream(), Stream(), Stream()
    work = first.submit("first")
    middle.wait(recorded(first))
    last.wait(recorded(middle))
    assert work.is_before(last.submit("last"))


@pytest.mark.parametrize(
    "wait",
    [Stream.synchronize, lambda s: recorded(s).synchronize(), lambda _: streams.synchronize()],
)
def test_what_the_host_has_waited_for_is_before_all_later_work(wait):
    stream = Stream()
    work = stream.submit("work")
    wait(stream)
    assert work.is_before(Stream().submit("later"))


def test_a_handle_names_one_stream():
    stream = Stream()
    assert streams.with_handle(stream.handle) is stream
    assert streams.with_handle(0) is streams.with_handle(1) is DEFAULT
    assert streams.with_handle(0x7000) is streams.with_handle(0x7000) is not DEFAULT


def test_a_graph_does_its_work_on_the_stream_of_its_replay():
    captured, replaying, done = Stream(), Stream(), []
    graph = CapturedGraph(captured)
    streams.run_or_capture(captured, done.append)
    with pytest.raises(RuntimeError, match="capturing"):
        streams.synchronize()
    graph.end_capture()
    assert done == []
    graph.replay(replaying)
    assert done == [replaying]
