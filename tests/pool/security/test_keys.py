"""The tokens that we make."""

import subprocess

import jwt
import pytest

from glidepool.pool.home import Home
from glidepool.pool.security.keys import Keys


@pytest.mark.filterwarnings("error")
def test_our_tokens_are_signed_as_htcondor_signs_its_own(htcondor, tmp_path, monkeypatch):
    keys = Keys(Home(tmp_path), "domain")
    env = {"CONDOR_CONFIG": "ONLY_ENV", "_CONDOR_TRUST_DOMAIN": "domain"}
    env["_CONDOR_SEC_PASSWORD_DIRECTORY"] = str(keys.signing_key.parent)
    create = [htcondor / "bin/condor_token_create", "-identity", "a@b"]
    theirs = subprocess.check_output([*create, "-key", keys.signing_key.name], env=env, text=True)
    ours = keys.token("a@b")
    monkeypatch.setattr(jwt, "encode", lambda claims, key, *_: key)
    our_key = keys.token("a@b")
    for token in (theirs.strip(), ours):
        assert jwt.decode(token, our_key, ["HS256"])["sub"] == "a@b"
