"""The programs that put the layers together: the server, a local run and the doctor."""
