"""The page in headless Chromium."""

import gzip
import json
import os
import shutil
import subprocess
from contextlib import closing
from fractions import Fraction

import numpy as np
import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

import bnnverify
from benchmarks.servers import Process
from bnnverify.app.service.settings import Settings
from bnnverify.app.service.store.database import Database
from bnnverify.app.service.store.jobs import Jobs
from tests.service.cases import ENDLESS, EXAMPLES, PAPER, SMALL, file, solve, started, until

HOSTILE = "<img src=x onerror=alert(1)>'$(false).png"
NARROW = {"width": 320, "height": 640, "deviceScaleFactor": 1, "mobile": False}


class Page:
    def __init__(self, browser, url):
        self.browser, self.url = browser, url
        browser.get("about:blank")
        browser.get_log("browser")
        browser.get(url)

    def __getitem__(self, selector):
        return until(lambda: self.browser.find_elements(By.CSS_SELECTOR, selector))[0]

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def text(self, selector):
        return self.run("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def wait_for(self, selector, words):
        until(lambda: words in self.text(selector))

    def open(self, job):
        self.run("location.hash = arguments[0]", f"job={job.removeprefix('/jobs/')}")

    def choose(self, field, *paths):
        self[f"#{field}-file"].send_keys("\n".join(map(str, paths)))
        self.wait_for(f"[data-file={field}] div", paths[0].name)

    def fill(self, **values):
        for name, texts in values.items():
            controls = self.browser.find_elements(By.CSS_SELECTOR, f"[name={name}]:enabled")
            for control, text in zip(controls, texts.split(" ") if len(controls) > 1 else [texts], strict=True):
                control.clear()
                control.send_keys(text)

    def ask(self, kind, **values):
        """Wait for the job that the form makes."""
        before = self.browser.current_url
        self[f"[value={kind}]"].click()
        self.fill(**values)
        self["#verify"].click()
        until(lambda: self.browser.current_url != before and "job=" in self.browser.current_url)
        job = self.browser.current_url.partition("job=")[2]
        self[f"#job-{job}[aria-current]"]
        self["#delete"]
        return job

    def stated(self):
        script = "return [...document.querySelectorAll('dt')].map((t) => [t.innerText, t.nextSibling.innerText])"
        return dict(self.run(script))

    def focus(self):
        return self.run("const { id, name } = document.activeElement; return id || name")

    def complaints(self):
        """Script errors and breaches of the content security policy. A 4xx from the API is neither."""
        return [entry for entry in self.browser.get_log("browser") if entry["source"] != "network"]


@pytest.fixture(scope="module")
def browser():
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (chromium and driver):
        pytest.skip("chromium and chromedriver are not installed")
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "WARNING"})
    flags = "headless disable-gpu disable-quic disable-background-networking disable-component-update disable-sync"
    for flag in [
        *flags.split(),
        "disable-dev-shm-usage",
        "window-size=1300,1500",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]:
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def page(browser, service, client):
    yield (page := Page(browser, service.url))
    assert page.complaints() == []


def test_from_upload_to_heat_map_to_witness(page, client, tmp_path):
    shutil.copy(EXAMPLES / "digit.png", tmp_path / HOSTILE)
    page.choose("network", EXAMPLES / "dense-small.onnx")
    page.choose("images", tmp_path / HOSTILE)
    job = page.ask("occlusion", range="0 1")
    page.wait_for("#verdict", "Not robust")
    stated = {"Images": HOSTILE, "Window": "5×5", "Levels": "real", "Class that must hold": "3, as predicted"}
    assert stated.items() <= page.stated().items() and HOSTILE in page.text("#jobs")
    assert not page.browser.find_elements(By.CSS_SELECTOR, "main img") and page.focus() == "verify"

    result = client.get(f"/jobs/{job}").json()["result"]
    violation, heat_map = result["violations"][-1], page[".map"]
    row, column = violation["position"]
    x, y = (round((at + 2.5 - 14) / 28 * heat_map.size["width"]) for at in (column, row))
    ActionChains(page.browser).move_to_element_with_offset(heat_map, x, y).click().perform()
    page.wait_for("#position h3", f"Row {row}, column {column}: fails")
    assert len(page.browser.find_elements(By.CSS_SELECTOR, ".axis .fails")) == len(violation["intervals"])
    page[".runs button"].click()
    assert page.text("#covered").strip().endswith(f"class {violation['intervals'][0]['label']}")
    heat_map.send_keys(Keys.ARROW_RIGHT if column < 23 else Keys.ARROW_DOWN)
    page.wait_for("#position h3", "safe")
    assert f"Witness: class {result['witness']['label']}" in page.text("#witness")

    page.browser.execute_cdp_cmd("Page.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)})
    page["#save-witness"].click()
    until((saved := tmp_path / "witness.json").exists)
    assert bnnverify.predict(EXAMPLES / "dense-small.onnx", saved)[0].label == result["witness"]["label"]
    page["#values summary"].click()
    assert "row {}, column {}".format(*result["witness"]["position"]) in page.text("#values")

    page.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", NARROW)
    overflowing = "return [...document.querySelectorAll('main *')].filter((e) => e.getBoundingClientRect().right > 320)"
    assert page.run(overflowing) == []
    page.browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def test_an_answer_has_an_address_and_its_own_curl_and_a_refusal_replaces_it(page, client):
    page["#example"].click()
    page.wait_for("[data-file=images]", "digit.png")
    page["[value=sat]"].click()
    page.fill(levels="2")
    first = page.ask("robustness", radius="1/2")
    assert client.get(f"/jobs/{first}").json()["result"]["query"]["levels"] == "real"
    page.ask("robustness", radius="0")
    page.wait_for("#verdict", "Robust")

    page["form details summary"].click()
    page.fill(timeout="soon")
    page["form details summary"].click()
    page["#verify"].click()
    page.wait_for("#refusal", "Time-out: ")
    page.wait_for("#title", "Refused")
    assert page.focus() == "timeout" and "Robust" not in page.text("#answer")

    page = Page(page.browser, f"{page.url}/#job={first}")
    page.wait_for("#witness", "Difference")
    assert {"Norm": "L∞", "Radius": "1/2", "Images": "digit.png"}.items() <= page.stated().items()
    command = page["#curl"].get_property("textContent").replace("curl ", "curl --noproxy '*' ", 1)
    job = json.loads(subprocess.run(["sh", "-c", command], cwd=EXAMPLES, capture_output=True, text=True).stdout)
    assert job["result"]["query"]["radius"] == "1/2" and "wait=3600" in command

    page["[value=verify]"].click()
    page["header a"].click()
    page.wait_for("body", "/occlusion")
    page.browser.back()
    until(lambda: page["[value=verify]"].is_selected() == page["[name=property]"].is_displayed())
    assert page["[value=occlusion]"].is_selected() == page["[name=size]"].is_displayed()


def test_a_bracket_is_rounded_outwards(page):
    lower, upper = Fraction(335001, 10**7 + 1), Fraction(335002, 10**7 + 1)
    script = "import('/page/words.js').then(({ bracket }) => arguments[1](bracket(arguments[0])))"
    words = page.browser.execute_async_script(script, {"lower": str(lower), "upper": str(upper)})
    assert words == "There is no violation below radius 0.0335, and there is one within 0.033501."


def test_the_service_reads_every_file(page, tmp_path):
    (tmp_path / HOSTILE).write_text("hello")
    page.choose("network", tmp_path / HOSTILE)
    page.wait_for("[data-file=network] .problem", f"{HOSTILE}: this is not a network")
    assert not page.browser.find_elements(By.CSS_SELECTOR, "main img")

    (tmp_path / "formula.bin").write_bytes(gzip.compress(b"p cnf 1 2\n1 0\n-1 0\n"))
    page.choose("network", tmp_path / "formula.bin")
    page.ask("sat")
    page.wait_for("#sentences", "The formula is unsatisfiable.")
    assert page.stated()["Formula"] == "formula.bin" and "Network" not in page.stated()

    text = "".join(f"(declare-const X_{i} Real)(assert (>= X_{i} 0))(assert (<= X_{i} 1))" for i in range(6))
    text += "".join(f"(declare-const Y_{i} Real)" for i in range(4))
    (tmp_path / "property.txt").write_bytes(gzip.compress(f"{text}(assert (>= Y_0 -99))".encode()))
    page.choose("network", EXAMPLES / "paper.json")
    page["[value=verify]"].click()
    page.fill(property="typed")
    page.choose("property", EXAMPLES / "digit.png")
    page["#verify"].click()
    page.wait_for("#refusal", "Property: ")
    page.choose("property", tmp_path / "property.txt")
    page.ask("verify")
    page.wait_for("#verdict", "Satisfiable")
    page["[data-file=property] button"].click()
    until(page["[name=property]"].is_displayed)
    assert page["[name=property]"].get_property("value") == "typed"


def test_a_table_of_features_in_each_query_about_images(page, tmp_path):
    network = {"layers": [{"weights": [[1, 1], [1, -1]], "bias": [-1, 9]}, {"weights": [[1, 1]], "bias": [-1]}]}
    (tmp_path / "network.json").write_text(json.dumps(network))
    (tmp_path / "rows.csv").write_text(f"{HOSTILE};age;label\r\n1;1;1\r\n")
    (tmp_path / "features.csv").write_text(f"name,low,high,levels,unit\n{HOSTILE},-2,2,5,1\nage,0,1,2,0\n")
    page["form details summary"].click()
    page["[value=robustness]"].click()
    for field, name in {"network": "network.json", "images": "rows.csv", "features": "features.csv"}.items():
        page.choose(field, tmp_path / name)
    page["[name=certificate] [value=true]"].click()
    page.ask("robustness", radius="0")
    page["#save-certificate"]
    page.ask("robustness", radius="2")
    page.wait_for("#values", f"{HOSTILE}\t1\t-1")
    assert page.stated()["Class that must hold"] == "1, the image's label"
    page.ask("count", radius="2")
    page.wait_for("#sentences", "1 of 4 inputs do not get class 1, which is 25%.")
    assert page.text("#result table").split() == ["Class", "Inputs", "-1", "1", "1", "3"]
    page["[value=compare]"].click()
    page.choose("second", tmp_path / "network.json")
    page.ask("compare", radius="2")
    page.wait_for("#sentences", "The two networks give the same class everywhere within the radius.")
    page.ask("certify", radius="1, 2")
    report = "return document.querySelector('iframe')?.srcdoc ?? ''"
    until(lambda: "rows.csv" in page.run(report))
    assert "1\tRobust\n2\tNot robust" in page.text("#result") and page.stated()["Radius"] == "1, 2"
    assert not page.browser.find_elements(By.CSS_SELECTOR, "main img")


def test_a_double_click_cancels_and_deleting_is_confirmed(page, client, service):
    other, path = solve(client, "occlusion", SMALL)["id"], started(client)
    page.open(path)
    ActionChains(page.browser).click(page["#cancel"]).pause(0.2).click().perform()
    page.wait_for("#title", "Cancelled")
    ActionChains(page.browser).send_keys(Keys.ENTER, Keys.ENTER).perform()
    assert client.get(path).json()["state"] == "cancelled" and page.focus() in ("answer", "delete")
    page["#delete"].click()
    page["#confirm[open] [value=yes]"].click()
    page.wait_for("#title", "No such job")
    assert [client.get(job).status_code for job in (path, f"/jobs/{other}")] == [404, 200]

    page[f"#job-{other}"].click()
    page.wait_for("#verdict", "Not robust")
    client.delete(f"/jobs/{other}")
    page.wait_for("#title", "No such job")

    page.open(path := started(client))
    with closing(Database(Settings(data_dir=service.directory / "data"))) as database:
        Jobs(database).end(path.removeprefix("/jobs/"), "failed", HOSTILE)
    page.wait_for("#answer .problem", HOSTILE)
    assert page.text("#title") == "Failed"


def test_a_data_set_lists_its_failing_images_and_old_jobs_can_be_reached(page, client):
    images = np.random.default_rng(0).integers(-9, 9, (30, 3, 2)).tolist()
    job = solve(client, "occlusion", {"network": PAPER, "images": images, "select": [5, 30], "size": [1, 1]})["id"]
    results = client.get(f"/jobs/{job}/results").json()["items"]
    failing = [str(result["index"]) for result in results if result["verdict"] == "non_robust"]
    for _ in range(20):
        solve(client, "occlusion", SMALL)
    page = Page(page.browser, page.url)
    page["#older"].click()
    page[f"#job-{job}"].click()
    page[f"#image-{failing[-1]}"].click()
    page.wait_for("#verdict", f"Image {failing[-1]}: Not robust")
    assert page.text("#failing").split()[2:] == failing and page.focus() == f"image-{failing[-1]}"
    page["#image"].clear()
    page["#image"].send_keys("250", Keys.ENTER)
    page.wait_for("#result", "This job has no image 250.")


def test_a_cancelled_data_set_shows_what_it_has(page, client):
    network = client.post("/networks", content=(EXAMPLES / "dense-small.onnx").read_bytes()).json()["id"]
    body = {"network": network, "images": [file((EXAMPLES / "digit.png").read_bytes())] * 500, "range": [0, 1]}
    path = client.post("/robustness?wait=0", json=body | {"minimum": True, "timeout": 0.1}).headers["Location"]
    until(lambda: client.get(path).json()["progress"]["done"])
    client.post(f"{path}/cancel")
    page.open(path)
    page.wait_for("#verdict", "Image 0: ")
    page.open(f"{path}&image=499")
    page.wait_for("#result", "Image 499 has no result.")
    assert page.text("#title") == "Cancelled"


def test_the_docs_load_from_this_host_alone(browser, service):
    page = Page(browser, f"{service.url}/docs")
    page.wait_for("body", "/occlusion")
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert loaded and all(url.startswith(service.url) for url in loaded) and page.complaints() == []


def test_a_token_a_failing_service_and_a_restart(browser, tmp_path):
    """These share a service, as each start takes seconds."""
    with Process("serve", tmp_path, token="open sesame", worker=False) as service:
        client = service.client(headers={"Authorization": "Bearer open sesame"})
        path = client.post("/sat?wait=0", json=ENDLESS).headers["Location"]
        page = Page(browser, f"{service.url}/#job={path.removeprefix('/jobs/')}")
        page["#login[open] #token"].send_keys(Keys.ESCAPE)
        page.wait_for("#jobs-problem", "needs its token")
        page["#sign-in"].click()
        page["#login[open] #token"].send_keys("wrong", Keys.ENTER)
        page.wait_for("#login[open]", "refused")
        page["#token"].send_keys("open sesame", Keys.ENTER)
        page.wait_for("#title", "Waiting for a worker")
        command = page["#curl"].get_property("textContent")
        assert "$BNNVERIFY_TOKEN" in command and "sesame" not in command

        page.run("window.real = fetch; fetch = async () => Response.json({ detail: 'no database' }, { status: 503 })")
        page.wait_for("#jobs-problem", "no database")
        assert "SAT" in page.text("#jobs")
        page.run("fetch = real")

        service.kill()
        page.wait_for("#status", "cannot be reached")
        service.start()
        client.post(f"{path}/cancel")
        page.wait_for("#title", "Cancelled")
        until(lambda: not page.text("#jobs-problem"))
        assert page.complaints() == []
        browser.get("about:blank")
