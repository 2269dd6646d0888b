"""Binary formats at the byte level: compiled loops that scan files, and the protobuf messages of event files."""
