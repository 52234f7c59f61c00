"""The fingerprint of a public key, compared with OpenSSL's."""

import hashlib
import subprocess

import pytest

from scenewise.integrations.web.public_key import hash_public_key


def run_openssl(arguments, input_bytes=b""):
    command = ["openssl", *arguments.split()]
    return subprocess.run(command, input=input_bytes, capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    "algorithm", ["rsa:2048", "ed25519", "ec -pkeyopt ec_paramgen_curve:P-384"]
)
def test_the_fingerprint_equals_openssl_s(tmp_path, monkeypatch, algorithm):
    monkeypatch.chdir(tmp_path)
    request = run_openssl(f"req -new -newkey {algorithm} -nodes -keyout key -subj /CN=door")
    expected = hashlib.sha256(run_openssl("pkey -in key -pubout -outform DER")).digest()
    with_extensions = run_openssl("req -x509 -key key -subj /CN=door -outform DER")
    version_1 = run_openssl("x509 -req -signkey key -outform DER", request)
    assert hash_public_key(with_extensions) == hash_public_key(version_1) == expected
    for invalid in (b"", with_extensions[:-1], b"\x30\x80" + with_extensions[4:] + b"\0\0"):
        with pytest.raises(ValueError):
            hash_public_key(invalid)
