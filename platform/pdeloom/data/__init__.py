"""The Arrow store: its manifest, writer, reader, sample stream and audit."""
