"""Two tenants' admins, at the `server` of the file that asks for them."""

import pytest

from tests.tenants.keys import holder


@pytest.fixture(scope="module")
def acme(server):
    return holder(server, "sk-acme-admin")


@pytest.fixture(scope="module")
def bolt(server):
    return holder(server, "sk-bolt-admin")
