"""The few fields of TensorFlow's and TensorBoard's messages that media, graphs, layouts and hparams need.

They live in a pool of their own, so they cannot clash with a TensorFlow imported before or after. Maps are declared
as the lists of pairs that they are on the wire, and text as bytes, so that bad UTF-8 spoils a name and nothing more.
"""

from functools import cache
from typing import Any

from stepsight.model.errors import StepsightError

# Each field is name=number:type, and a trailing * repeats it.
SCHEMA = {
    "Value": "image=4:Image histogram=5:Histogram audio=6:Audio tensor=8:Tensor metadata=9:Metadata",
    "Metadata": "plugin=1:PluginData",
    "PluginData": "content=2:bytes",
    "Image": "encoded=4:bytes",
    "Audio": "encoded=4:bytes",
    "Histogram": "min=1:double max=2:double right_edges=6:double* counts=7:double*",
    "Tensor": "dtype=1:int32 shape=2:Shape content=4:bytes floats=5:float* doubles=6:double* ints=7:int32* "
    "strings=8:bytes* int64s=10:int64*",
    "Shape": "dimensions=2:Dimension* unknown_rank=3:bool",
    "Dimension": "size=1:int64",
    "Graph": "nodes=1:Node* library=2:Library",
    "Node": "name=1:bytes op=2:bytes inputs=3:bytes* device=4:bytes attributes=5:NamedAttribute*",
    "NamedAttribute": "name=1:bytes value=2:Attribute",
    "Attribute": "list=1:AttributeList text=2:bytes integer=3:int64 real=4:float flag=5:bool dtype=6:int32 "
    "shape=7:Shape tensor=8:Tensor function=10:Named",
    "AttributeList": "text=2:bytes* integer=3:int64* real=4:float* flag=5:bool* dtype=6:int32* shape=7:Shape* "
    "function=9:Named*",
    "Named": "name=1:bytes",
    "Library": "functions=1:Function*",
    "Function": "signature=1:Signature nodes=3:Node*",
    "Signature": "name=1:bytes arguments=2:Named*",
    "MetaGraph": "graph=2:Graph",
    "RunMetadata": "partitions=3:Graph* functions=4:FunctionGraphs*",
    "FunctionGraphs": "before_optimization=2:Graph",
    "Layout": "categories=2:Category*",
    "Category": "title=1:bytes charts=2:Chart* closed=3:bool",
    "Chart": "title=1:bytes multiline=2:Multiline margin=3:Margin",
    "Multiline": "patterns=1:bytes*",
    "Margin": "bands=1:Band*",
    "Band": "value=1:bytes lower=2:bytes upper=3:bytes",
    "Hyperparameters": "experiment=2:Experiment start=3:SessionStart end=4:SessionEnd",
    "SessionStart": "settings=1:NamedSetting* model_uri=2:bytes monitor_url=3:bytes group=4:bytes time=5:double",
    "SessionEnd": "status=1:int32 time=2:double",
    "NamedSetting": "name=1:bytes value=2:Setting",
    "Setting": "number=2:double text=3:bytes flag=4:bool",
    "Settings": "values=1:Setting*",
    "Experiment": "description=1:bytes user=2:bytes created=3:double hparams=4:Hparam* metrics=5:Metric* name=6:bytes",
    "Hparam": "name=1:bytes display_name=2:bytes description=3:bytes type=4:int32 choices=5:Settings "
    "interval=6:Interval differs=7:bool",
    "Interval": "low=1:double high=2:double",
    "Metric": "name=1:MetricName display_name=3:bytes description=4:bytes dataset=5:int32",
    "MetricName": "group=1:bytes tag=2:bytes",
}


class UnreadableValueError(StepsightError):
    """A record passed its checksum, but does not hold what its kind promises."""


def parse(message: str, data: bytes | memoryview) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _classes()[message].FromString(bytes(data))
    except DecodeError:
        raise UnreadableValueError(f"The logged {message.lower()} cannot be decoded.") from None


def text(raw: bytes) -> str:
    return raw.decode(errors="replace")


@cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    kinds = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="stepsight/events.proto", package="stepsight")
    for name, fields in SCHEMA.items():
        message = file.message_type.add(name=name)
        for declaration in fields.split():
            field_name, number, kind = declaration.removesuffix("*").replace("=", ":").split(":")
            label = kinds.LABEL_REPEATED if declaration.endswith("*") else kinds.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            if kind in SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".stepsight.{kind}"
            else:
                field.type = getattr(kinds, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return {name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"stepsight.{name}")) for name in SCHEMA}
