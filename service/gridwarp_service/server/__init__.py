"""The programs that put the layers together: the server, a local run, Ray and the doctor."""
