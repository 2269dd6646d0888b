"""Facts about a real capture that do not depend on how busy the machine was."""

from made_traces import xplane_pb2


def decodes_images(run) -> bool:
    """Whether TensorFlow ran an op that decodes an image during the run's one capture."""
    (file,) = run.rglob("*.xplane.pb")
    names = {
        plane.event_metadata[event.metadata_id].name
        for plane in xplane_pb2.XSpace.FromString(file.read_bytes()).planes
        for line in plane.lines
        for event in line.events
    }
    assert any("Iterator::" in name for name in names), "The capture did not record the pipeline."
    return any("DecodeImage" in name or "DecodeJpeg" in name for name in names)
