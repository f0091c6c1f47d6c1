import pickle
import struct

import numpy as np
import pytest
import torch

from seqirl import InputError
from seqirl.run.oracles import read_oracle

VOCAB, EMBED, HIDDEN = 7, 3, 4


def arrays():
    shapes = [(VOCAB, EMBED), *[(EMBED, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN,)] * 4, (HIDDEN, VOCAB), (VOCAB,)]
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape).astype(np.float32) for shape in shapes]


def python_2_pickle(items):
    """As cPickle wrote NumPy arrays, with their bytes as a str."""

    def array(item):
        shape = b"(" + b"".join(b"I%d\n" % size for size in item.shape) + b"t"
        dtype = b"cnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntb"
        data = b"T" + struct.pack("<i", item.nbytes) + item.tobytes()
        start = b"cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n"
        return start + shape + dtype + b"I00\n" + data + b"tba"

    return b"(l" + b"".join(map(array, items)) + b"."


@pytest.mark.parametrize(
    "dump",
    [
        python_2_pickle,
        lambda items: pickle.dumps(items, 2),
        lambda items: pickle.dumps([*map(np.asfortranarray, items)], 4),
    ],
)
def test_the_pickle_gives_seqgans_lstm(tmp_path, dump):
    (tmp_path / "oracle.pkl").write_bytes(dump(arrays()))
    embedding, *gates, head, bias = map(torch.tensor, arrays())
    tokens, expected = [3, 0, 6, 2], []
    h = c = torch.zeros(HIDDEN)
    for previous, token in zip([0, *tokens], tokens, strict=False):
        i, f, o, g = (embedding[previous] @ gates[k] + h @ gates[k + 1] + gates[k + 2] for k in range(0, 12, 3))
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        expected.append((h @ head + bias).log_softmax(0)[token].item())
    assert read_oracle(tmp_path / "oracle.pkl").log_prob([tokens])[0].tolist() == pytest.approx(expected, rel=1e-4)


def test_nothing_that_a_pickle_names_is_called(tmp_path):
    (tmp_path / "oracle.pkl").write_bytes(f"cos\nmkdir\n(V{tmp_path / 'made'}\ntR.".encode())
    with pytest.raises(InputError, match=r"it asks for os\.mkdir"):
        read_oracle(tmp_path / "oracle.pkl")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    "content", [b"", b"text", pickle.dumps(arrays()[1:]), pickle.dumps(arrays())[:-40], pickle.dumps([1] * 15)], ids=len
)
def test_other_files_are_named(tmp_path, content):
    (tmp_path / "oracle.pkl").write_bytes(content)
    with pytest.raises(InputError, match=r"oracle\.pkl is not SeqGAN's oracle"):
        read_oracle(tmp_path / "oracle.pkl")
