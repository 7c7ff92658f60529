import pyarrow as pa

from subjob.customer360.identity.ids import fold_ids, hash_ids, match_ids


def test_an_id_matches_trimmed_then_in_any_case_if_that_finds_just_one():
    known = pa.array(["C001", "ab", "AB", None])
    ids = pa.array([" C001 ", "c001", "ab", "AB", "Ab", "C002", "", None])
    assert match_ids(ids, known).to_pylist() == [0, 0, 1, 2, None, None, None, None]


def test_stored_hashes_never_change():
    assert hash_ids(fold_ids(pa.array(["C001", " c001", "khách-hàng-0000001", None]))).tolist() == [
        42414,
        42414,
        18801,
        48277,
    ]
