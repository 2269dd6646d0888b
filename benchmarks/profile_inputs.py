"""Records the large, real profiles that the benchmarks read.

profile_inputs.py tensorflow|torch STEPS FOLDER [XPLANE_TO_REPEAT]
"""

import sys
from pathlib import Path

RECORDED_STEPS = 260


def record_tensorflow(steps: int, folder: str) -> None:
    """About 10,000 events a step, most of them from a map over single rows."""
    import tensorflow as tf

    table = tf.random.stateless_normal((2048, 24), (1, 2))
    dataset = tf.data.Dataset.from_tensor_slices(table).repeat().map(lambda row: tf.sigmoid(row / 3) - 0.5)
    batches = iter(dataset.batch(512).prefetch(1))
    layers = [tf.Variable(tf.eye(24)) for _ in range(16)]

    @tf.function
    def train(rows):
        with tf.GradientTape() as tape:
            for layer in layers:
                rows = tf.tanh(rows @ layer)
        for layer, slope in zip(layers, tape.gradient(rows, layers), strict=True):
            layer.assign_sub(1e-4 * slope)

    train(next(batches))
    tf.profiler.experimental.start(folder)
    for number in range(steps):
        with tf.profiler.experimental.Trace("train", step_num=number, _r=1):
            train(next(batches))
    tf.profiler.experimental.stop()


def repeat_tensorflow(source: Path, times: int, folder: Path) -> None:
    """One capture laid end to end, which is far quicker than recording a longer one."""
    from tensorflow.tsl.profiler.protobuf.xplane_pb2 import XLine, XSpace

    space = XSpace.FromString(source.read_bytes())
    lines = [line for plane in space.planes for line in plane.lines]
    period = max(event.offset_ps + event.duration_ps for line in lines for event in line.events)
    for line in lines:
        copy = XLine(events=line.events)
        for _ in range(times - 1):
            for event in copy.events:
                event.offset_ps += period
            line.MergeFrom(copy)
    folder.mkdir()
    (folder / source.name).write_bytes(space.SerializeToString())


def record_torch(steps: int, folder: str) -> None:
    """About 0.8 MB of JSON a step."""
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(8, 8) for _ in range(64)))
    optimizer = torch.optim.SGD(model.parameters(), 1e-4)
    schedule = torch.profiler.schedule(wait=0, warmup=1, active=steps, repeat=1)
    handler = torch.profiler.tensorboard_trace_handler(folder)
    with torch.profiler.profile(schedule=schedule, on_trace_ready=handler) as profiler:
        for batch in torch.utils.data.DataLoader(torch.ones(4 * (steps + 1), 8), 4):
            optimizer.zero_grad()
            model(batch).sum().backward()
            optimizer.step()
            profiler.step()


if __name__ == "__main__":
    if sys.argv[4:]:
        repeat_tensorflow(Path(sys.argv[4]), int(sys.argv[2]) // RECORDED_STEPS, Path(sys.argv[3]))
    else:
        {"tensorflow": record_tensorflow, "torch": record_torch}[sys.argv[1]](int(sys.argv[2]), sys.argv[3])
