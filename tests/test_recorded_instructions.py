"""Single instructions against what an H100 did."""

import numpy as np
import pytest

import lanestep
from lanestep.targets.nvidia.meanings import RECORDED
from tests.support import BELOW_CONTROL, RECORDS, needs_full_records, recorded_rows, word
from tools.list_recorded import recorded_text

# Listed, so that losing a meaning fails a test.
WITHOUT_MEANING = ("BMMA", "DMMA", "IMMA", "MOVM", ".IS_A", "E4M3", "E5M2", "TF32.F32.PACK_B", "I2IP.S4")


def mnemonic(row):
    return row["text"].split()[0].split(".")[0]


MNEMONICS = sorted({mnemonic(row) for row in recorded_rows()})


@pytest.fixture(scope="module")
def recording():
    state = dict(np.load(RECORDS / "instructions.npz"))
    return state.pop("results"), state


def lanes(array):
    return np.broadcast_to(array.reshape(len(array), -1), (len(array), 32)).astype(np.uint32)


@pytest.mark.parametrize("name", [name for name in MNEMONICS if name != "MUFU"])
def test_every_lane_matches_the_chip(sm90, recording, name):
    results, before = recording
    for row in (row for row in recorded_rows() if mnemonic(row) == name):
        text = sm90.decode(bytes.fromhex(row["bytes"])).text(exact=True)
        if any(part in text for part in WITHOUT_MEANING):
            with pytest.raises(lanestep.UnsupportedError, match="no meaning yet"):
                sm90.evaluate(text, before)
            continue
        written = sm90.evaluate(text, before)
        for register in {*written, *row["changed"]} & set(before):
            chip = results[row["changed"][register]] if register in row["changed"] else before[register]
            assert np.array_equal(lanes(written.get(register, before[register])), lanes(chip)), f"{text}: {register}"


def mufu_numbers(text, words):
    if "64H" in text:
        return (words.astype(np.uint64) << 32).view(np.float64), 2.0**-19
    if ".BF16" in text:
        return (words << 16).view(np.float32), 2.0**-7
    if ".F16" in text:
        return words.astype(np.uint16).view(np.float16), 2.0**-9
    return words.view(np.float32), 2.0**-16 if "TANH" in text else 2.0**-21


def test_mufu_is_within_its_stated_tolerance(sm90, recording):
    results, before = recording
    for row in (row for row in recorded_rows() if mnemonic(row) == "MUFU"):
        text = sm90.decode(bytes.fromhex(row["bytes"])).text(exact=True)
        ours, tolerance = mufu_numbers(text, sm90.evaluate(text, before)["R8"])
        chip, _ = mufu_numbers(text, results[row["changed"]["R8"]])
        absolute = (
            2 * tolerance if any(name in text for name in ("SIN", "LG2", "TANH")) else 2.0**-24 * (".F16" in text)
        )
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(ours.astype(float), chip.astype(float), tolerance, absolute, err_msg=text)


def test_rows_decode_to_their_text(sm90):
    for row in recorded_rows():
        instruction = sm90.decode(bytes.fromhex(row["bytes"]))
        assert str(instruction) == row["text"].strip()
        assert sm90.encode(instruction.text(exact=True)) == instruction.raw


def test_compiler_rows_encode_to_the_compilers_bits(sm90):
    rows = [row for row in recorded_rows() if row["origin"] == "compiler"]
    assert len(rows) > 100
    for row in rows:
        payload = 0x3FFFFF << 32 if "QNAN" in row["text"] else 0
        assert (word(sm90.encode(row["text"])) ^ word(bytes.fromhex(row["bytes"]))) & BELOW_CONTROL & ~payload == 0, row


@needs_full_records
def test_hardware_evidence_is_claimed_only_for_what_was_recorded():
    assert RECORDED.read_text() == recorded_text(RECORDS)
