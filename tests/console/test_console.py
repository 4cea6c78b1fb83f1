"""The console, driven in Chromium as a user would."""

import pytest
from playwright.sync_api import expect

from tests.gateway.calls import CHAT, choice, reply
from tests.harness.archives import tar_of
from tests.harness.client import wait_for
from tests.harness.processes import adapter_flags
from tests.harness.scripted import save_script
from tests.harness.tasks import save_task_adapter
from tests.tenants.keys import OPERATOR, holder, usage
from tests.training.jobs import CHATS, train, upload

MARKUP = "<img src=x onerror=alert(1)><b>bold"
PHONE = {"width": 375, "height": 667}
# Hands the form a file, as a drop from the desktop does.
DROP = """([name, bytes]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
  document.querySelector(".drop").dispatchEvent(new DragEvent("drop", { dataTransfer, cancelable: true }));
}"""


def press(scope, label):
    scope.get_by_role("button", name=label, exact=True).click()


def answers_to(page, question):
    page.get_by_label("Message").fill(question)
    page.keyboard.press("Enter")
    return last_answers(page)


def last_answers(page):
    expect(page.get_by_role("button", name="Again")).to_be_enabled()
    return [column.locator(".answer").last.text_content() for column in page.locator(".column").all()]


def test_the_base_and_two_adapters_are_compared_and_then_stacked(visit, server):
    def said(strengths):
        adapters = [{"name": name, "strength": strength} for name, strength in strengths.items()]
        messages = [{"role": "user", "content": "Hello"}]
        return choice(server, CHAT, messages=messages, adapters=adapters, ignore_eos=False)["message"][
            "content"
        ]

    page = visit(server, "chat", "sk-cora-user")
    page.get_by_label("Most tokens").fill("12")
    expected = [said({}), said({"first": 1}), said({"second": 1})]
    assert answers_to(page, "Hello") == expected and len(set(expected)) == 3

    column = page.locator(".column").nth(1)
    column.get_by_label("Strength").fill("0.5")
    press(column, "+ Stack another adapter")
    page.keyboard.type("second")
    press(page, "Again")
    expect(column).to_contain_text("first@1 + second@1")
    assert last_answers(page)[1] == said({"first": 0.5, "second": 1})


def test_an_adapter_is_uploaded_tried_promoted_and_rolled_back(visit, server, pair):
    bolt = holder(server, "sk-bolt-admin")
    page = visit(server, "adapters", "sk-bolt-admin")
    verdict, versions = page.get_by_role("status"), page.get_by_role("region", name="Versions")
    expect(versions).to_be_visible()

    def upload(body):
        page.evaluate(DROP, ["story.tar", list(body)])
        expect(page.get_by_label("Name", exact=True)).to_have_value("story")
        press(page, "Upload")

    upload(b"no archive at all")
    expect(verdict).to_contain_text("Refused: ")
    page.get_by_label("Only stage it").uncheck()
    upload(tar_of(pair[0]))
    expect(verdict).to_contain_text("Accepted: story@1 is active.rank 4")
    upload(tar_of(pair[1]))
    expect(verdict).to_contain_text("Accepted: story@2 is staged.rank 3")

    second = page.get_by_role("listitem", name="Version 2")
    second.get_by_label("Share, %").fill("25")
    press(second, "Start canary")
    expect(second).to_contain_text("canary 25%")
    assert (
        bolt.adapter("story").items()
        >= {"active_version": 1, "canary_version": 2, "canary_share": 0.25}.items()
    )
    press(second, "Promote")
    expect(versions).to_contain_text("activated version 2, ended the canary")
    assert reply(bolt, model="story")["adapter_versions"] == ["story@2"]
    press(versions, "Roll back to 1")
    expect(versions).to_contain_text("rolled back to version 1")
    assert reply(bolt, model="story")["adapter_versions"] == ["story@1"]


@pytest.fixture(scope="module")
def marked_up(server, pair):
    """The tenant acme has an adapter, a job and usage, with markup wherever text can go."""
    acme = holder(server, "sk-acme-admin")
    acme.upload(MARKUP, tar_of(pair[0]), note=MARKUP, label=f"k={MARKUP}").raise_for_status()
    reply(acme, model=MARKUP)
    line = b'{"custom_id": "a", "body": {"prompt": "Hello", "max_tokens": 2}}\n'
    file = acme.http.post("/v1/files", files={"file": ("in.jsonl", line)}, data={"purpose": "batch"}).json()
    job = {"input_file_id": file["id"], "endpoint": "/v1/completions", "metadata": {"about": MARKUP}}
    acme.http.post("/v1/batches", json=job).raise_for_status()
    wait_for(lambda: usage(acme, adapter=MARKUP)["data"], "the usage")


@pytest.mark.parametrize("name", ["adapters", "jobs", "usage"])
def test_markup_stays_text_and_only_its_tenant_sees_it(visit, server, marked_up, name):
    page = visit(server, name, "sk-acme-admin", PHONE)
    expect(page.get_by_role("main")).to_contain_text(MARKUP)
    assert page.locator("main img, main b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]

    other = visit(server, name, "sk-cora-admin")
    expect(other.get_by_role("heading", level=1)).to_have_text(name.title())
    expect(other.get_by_role("main")).not_to_contain_text("Loading")
    assert "bold" not in other.content()
    expect(other.get_by_role("navigation").get_by_role("link")).to_have_text(
        ["Chat", "Adapters", "Jobs", "Training", "Scores", "Usage"]
    )


def test_a_reply_with_markup_stays_text_and_a_lost_gateway_is_named(visit, launcher, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text("{{ messages[-1].content }}")
    script = save_script(tmp_path / "model", [MARKUP])
    server = launcher.serve(script.folder, "--chat-template", template)
    page = visit(server)
    page.get_by_label("Most tokens").fill("")
    assert answers_to(page, "#" * script.prompt_lengths[0]) == [MARKUP]
    assert page.locator("main img, main b").count() == 0

    page.get_by_role("link", name="Adapters").click()
    expect(page.get_by_role("main")).to_contain_text("No adapters yet")
    page.get_by_role("link", name="Fleet").click()
    expect(page.get_by_role("main")).to_contain_text("1 of 1")
    server.process.kill()
    expect(page.get_by_role("alert")).to_contain_text("The gateway does not answer")


def test_the_fleet_shows_its_pool_and_its_traffic(visit, server):
    page = visit(server, "fleet", OPERATOR)
    expect(page.get_by_role("main")).to_contain_text("First token: none yet")
    reply(server, model="first")
    expect(page.get_by_role("main")).not_to_contain_text("First token: none yet")
    pool = page.get_by_role("img", name="The pool's pages")
    expect(pool.locator("span")).to_have_count(256)
    expect(pool.locator(".series-2").first).to_be_visible()


def test_a_wrong_key_is_named_and_the_keyboard_reaches_the_pages_and_the_theme(visit, server):
    page = visit(server, key="sk-wrong")
    expect(page.get_by_role("alert")).to_have_text("That key is not accepted.")
    page.keyboard.type("sk-cora-user\n")
    page.get_by_role("link", name="Chat").focus()
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("main")).to_contain_text("No jobs yet")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    for key in (*5 * ["Tab"], "Enter"):
        page.keyboard.press(key)
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_texts_are_classified_embedded_and_ranked(visit, launcher, llama, tmp_path):
    folders = [save_task_adapter(name, llama, tmp_path) for name in ("tastes", "last")]
    server = launcher.serve(llama, *adapter_flags(*folders))
    texts = ["The user asks", MARKUP]
    page = visit(server, "scores")
    page.get_by_label("Texts, one a line").fill("\n".join(texts))
    page.get_by_label("Query, to rerank").fill(MARKUP)

    def run(model, task):
        page.get_by_label("Model").select_option(model)
        page.get_by_label("Task").select_option(task)
        press(page, "Run")
        return page.get_by_role("row").nth(1)

    first = server.http.post("/classify", json={"model": "tastes", "input": texts}).json()["data"][0]
    expect(run("tastes", "Classify")).to_contain_text(f"{first['label']}{first['probs'][0]:.4f}")
    expect(run("last", "Embed")).to_contain_text(" in all)")
    expect(run("last", "Rerank")).to_have_text(f"{MARKUP}1.0000")
    run("last", "Classify")
    expect(page.get_by_role("alert")).to_contain_text("/v1/embeddings")


def test_a_jobs_loss_is_drawn(visit, server):
    cora = holder(server, "sk-cora-admin")
    train(cora, CHATS, {"suffix": "drawn", "validation_file": upload(cora, CHATS)})
    page = visit(server, "training", "sk-cora-user")
    expect(page.get_by_role("row", name="drawn@1")).to_contain_text("succeeded")
    for text in ("Loss of drawn", "Validation", "Step 6"):
        expect(page.get_by_role("main")).to_contain_text(text)
