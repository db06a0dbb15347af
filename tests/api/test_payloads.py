"""Messages whose pixels bypass protobuf are the messages that protobuf itself reads and writes."""

import numpy as np
import pytest
from google.protobuf.message import DecodeError

from gridwarp.contract.payloads import Payloads
from gridwarp.v1 import gridwarp_pb2 as pb

LENGTHS = [0, 16, 127, 128, 2**16 - 1, 2**16, 2**21]


def contents(length):
    return np.random.default_rng(length).bytes(length)


def frame(put):
    files = [{"file": put(contents(length))} for length in LENGTHS]
    tensors = [{"tensor": {"shape": [n, 1], "data": put(contents(n))}} for n in LENGTHS]
    warp = pb.WarpRequest(image=files, fill=[0.5] * 9000, flow_scale=2, field_id="x" * 2**16)
    return pb.Frame(backward={"warp": warp, "grad": tensors})


def restored(message, payloads):
    for field, value in message.ListFields():
        if field.type == field.TYPE_BYTES:
            setattr(message, field.name, bytes(payloads.get(value)))
        elif field.message_type:
            for each in value if hasattr(value, "extend") else [value]:
                restored(each, payloads)
    return message


def test_what_is_written_is_protobufs_own_bytes():
    payloads = Payloads()
    assert b"".join(payloads.serialise(frame(payloads.put))) == frame(bytes).SerializeToString()


def test_a_map_of_tensors_and_a_file_in_pieces():
    def reply(put):
        tensors = {"image": pb.Tensor(data=put(contents(2**17)))}
        return pb.Reply(results=[{"file": put(b"head", contents(2**16))}, {"tensors": tensors}])

    payloads = Payloads()
    wire = b"".join(payloads.serialise(reply(payloads.put)))
    assert pb.Reply.FromString(wire) == reply(lambda *pieces: b"".join(pieces))


def test_long_fields_are_read_where_they_lie():
    wire, payloads = frame(bytes).SerializeToString(), Payloads()
    message = payloads.parse(pb.Frame, wire)
    assert payloads.get(message.backward.grad[-1].tensor.data).obj is wire
    assert restored(message, payloads) == frame(bytes)


def test_fields_beyond_the_allowance_are_read_all_the_same():
    sent = pb.WarpRequest(image=[{}] * 9000 + [{"file": contents(2**17)}])
    assert Payloads().parse(pb.WarpRequest, sent.SerializeToString()) == sent


def test_damage_gets_protobufs_own_verdict():
    sent = pb.WarpRequest(image=[{"tensor": {"dtype": 2, "data": bytes(2**16)}}] * 2, mode=1)
    whole, rng, verdicts = sent.SerializeToString(), np.random.default_rng(0), set()
    framing = [index for index, byte in enumerate(whole) if byte]
    for _ in range(1000):
        wire, payloads = bytearray(whole), Payloads()
        wire[rng.choice(framing)] = rng.integers(256)
        try:
            expected = pb.WarpRequest.FromString(bytes(wire))
        except DecodeError:
            with pytest.raises(DecodeError):
                payloads.parse(pb.WarpRequest, bytes(wire))
            verdicts.add("refused")
        else:
            assert restored(payloads.parse(pb.WarpRequest, bytes(wire)), payloads) == expected
            verdicts.add("read")
    assert verdicts == {"refused", "read"}
