"""The Python in docs/grpc.md runs as written."""

import re
from pathlib import Path


def test_the_examples_run(server, capsys):
    page = (Path(__file__).parents[3] / "docs/grpc.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    names = {}
    exec(code.replace("localhost:50051", server.grpc_url.removeprefix("grpc://")), names)
    names["channel"].close()
    assert (names["warped"][2:-2, 2:-2] == 200).all()
    assert capsys.readouterr().out.splitlines() == [f"{index} done" for index in range(10)]
