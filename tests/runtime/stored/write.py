"""Writes the files of this folder, which later releases must keep opening. Once released, none is written again.

python write.py compiled FOLDER    with the release that defines a version of the format
python write.py pickles FOLDER     with the first release
"""

import pickle
import sys
from pathlib import Path

import numpy as np
import onnx

import strop

TEXT = """<ir_version: 10, opset_import: ["": 21]>
determinants (float[count, 2, 2] x) => (float[count] y) { negated = Neg(x) raised = Relu(negated) y = Det(raised) }
"""

if __name__ == "__main__":
    kind, folder = sys.argv[1], Path(sys.argv[2])
    (model := Path("determinants.onnx")).write_bytes(onnx.parser.parse_model(TEXT).SerializeToString())
    if kind == "compiled":
        strop.compile(model, folder / "version1.strop", device="cpu:portable", system="linux")
    else:
        network = strop.Network()
        weights = np.float32([[1, 2], [3, 4]])
        network.output(network.add("FULLY_CONNECTED", network.input("x", (1, 2)), weights, np.float32([10, 20])))
        sessions = {"file": strop.Session(model, shapes=[(1, 2, 2)]), "network": strop.Session(network)}
        for name, session in sessions.items():
            (folder / f"{name}.pickle").write_bytes(pickle.dumps(session))
