"""PyTorch's traces, plain and compressed, with capture notes: from discovery through to the diagnosis and the views."""

import gzip
import json

from diagnosing import NOTES_MARK, diagnose
from mutations import changed_capture, changed_json

LOADER = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
NAMES = """
X i I M cpu_op Operator user_annotation python_function cuda_runtime kernel gpu_memcpy gpu_memset gpu_user_annotation
mtia_ccp_events Trace Traces [memory] thread_name ProfilerStep#1 ProfilerStep#7 aten::mm MmBackward0
Optimizer.step#SGD.step gloo:all_reduce ncclKernel dynamo event_wait dma_request DataLoader PyDataset Shuffle Map
Prefetch pt_data_pin pt_autograd
"""
WORDS = [
    *NAMES.split(),
    *(LOADER, LOADER.replace("MultiProcessing", "SingleProcess"), "Stepsight fetch", "stream 7"),
    *("<built-in function next>", "train.py(3): batches", "contextlib.py(1): __enter__", "thread 5 (pt_data_pin)"),
]
NOTES = {
    "format": 1,
    "steps": 4,
    "stages": [{"kind": "DataLoader", "function": "Photos", "source": "a.py:1", "parallelism": 2, "buffer_size": 4}],
    "warmup_fetch_ms": [2000.0, 0.1, 0.1],
    "batches_per_epoch": 100,
    "plain_body_ms": 2.0,
}


def _span(category, name, start_ms, ms, pid=9, tid=1, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": 1000 * start_ms, "dur": 1000 * ms,
            "args": args}  # fmt: skip


def _step(number):
    at = 20 * number
    return {
        "marker": [_span("user_annotation", f"ProfilerStep#{number}", at, 20)],
        "loader": [_span("user_annotation", LOADER, at, 8), _span("cpu_op", "aten::stack", at + 1, 1)],
        "python": [_span("python_function", "train.py(3): batches", at, 8)],
        "ops": [_span("cpu_op", "aten::linear", at + 8, 6), _span("cpu_op", "aten::mm", at + 9, 0.005)],
        "update": [_span("user_annotation", "Optimizer.step#SGD.step", at + 16, 2)],
        "device": [
            _span("cuda_runtime", "cudaLaunchKernel", at + 9, 0.1, correlation=number + 1),
            _span("kernel", "gemm", at + 10, 5, pid=0, tid=7, correlation=number + 1),
            _span("gpu_memcpy", "Memcpy HtoD", at + 15, 3, pid=0, tid="stream 8"),
        ],
        "memory": [
            _span("cpu_instant_event", "[memory]", at, 0, **{"Bytes": 64, "Device Type": 1, "Device Id": 0}),
            _span("cpu_instant_event", "[memory]", at, 0, **{"Total Allocated": 64 * number}),
        ],
    }


def seeds():
    header = {"baseTimeNanoseconds": 175 * 10**16, "distributedInfo": {"rank": 1, "world_size": 2}}
    naming = {"ph": "M", "name": "thread_name", "pid": 9, "tid": 1, "args": {"name": "thread 1 (python)"}}
    for parts in ("marker loader ops", "marker ops device memory", "python ops update", "ops update", "ops", "device"):
        events = [event for number in range(4) for part in parts.split() for event in _step(number)[part]]
        text = json.dumps(header | {"traceEvents": [naming, *events]}).encode()
        yield from (text, text + NOTES_MARK + json.dumps(NOTES).encode())
    yield from (json.dumps(events).encode(), gzip.compress(text, mtime=0), text.replace(b"gemm", b"C:\\x\x01"))


def check(data):
    diagnose("worker.pt.trace.json", data)


def mutate(data, chance):
    return changed_capture(data, chance, WORDS, changed_json)
