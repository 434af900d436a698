"""Text is read the same however it was saved, and is never guessed at."""

import pytest

from terrain_recon.errors import InputError
from terrain_recon.files.text import read_text


@pytest.fixture
def read(tmp_path):
    def read_back(data):
        (tmp_path / "saved.txt").write_bytes(data)
        return read_text(tmp_path / "saved.txt")

    return read_back


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("words", ["±5°", "5 €", "größe", "plain"])
def test_a_short_file_with_few_letters_keeps_its_text(read, words, encoding):
    assert read(f"# {words}\r\n1,5;2\r\n".encode(encoding)) == f"# {words}\n1,5;2\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_file_with_a_byte_order_mark_keeps_the_letters_of_any_script(read, encoding):
    assert read("\ufeff".encode(encoding) + "участок 一 池\n".encode(encoding)) == "участок 一 池\n"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("words", ["1 2 3", "name: участок"])
def test_utf16_with_no_byte_order_mark_is_refused(read, words, encoding):
    with pytest.raises(InputError, match=r"saved\.txt .* UTF-16 with no byte-order mark"):
        read(f"{words}\n".encode(encoding))


def test_a_run_of_zeros_from_a_power_cut_does_not_join_two_numbers(read):
    with pytest.raises(InputError, match=r"Line 2 .* damaged"):
        read(b"1.1\n1.2\0\0\0\0" + b"34")
