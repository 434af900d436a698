"""Text is read the same however it was saved, and is never guessed at."""

import pytest

from terrain_recon.files.text import decode_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("words", ["±5°", "5 €", "größe", "plain"])
def test_a_short_file_with_few_letters_keeps_its_text(words, encoding):
    assert decode_text(f"# {words}\r\n1,5;2\r\n".encode(encoding)) == f"# {words}\n1,5;2\n"


def test_a_run_of_zeros_from_a_power_cut_does_not_join_two_numbers():
    assert decode_text(b"1.2\0\0\0\0" + b"34") == "1.2\0\0\0\0" + "34"
