"""The page in headless Chromium."""

import os
import shutil
import subprocess

import pytest
from selenium import webdriver
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from benchmarks.servers import Process
from tests.service.cases import ENDLESS, EXAMPLES, until

HOSTILE = "<img src=x onerror=alert(1)>'$(false).png"


class Page:
    def __init__(self, browser, url):
        self.browser = browser
        browser.get_log("browser")
        browser.get(url)

    def __getitem__(self, selector):
        return until(lambda: self.browser.find_elements(By.CSS_SELECTOR, selector))[0]

    def text(self, selector):
        return self.browser.execute_script("return document.querySelector(arguments[0])?.innerText ?? ''", selector)

    def wait_for(self, selector, words):
        until(lambda: words in self.text(selector))

    def fill(self, **values):
        for name, value in values.items():
            self[f"[name={name}]"].clear()
            self[f"[name={name}]"].send_keys(value)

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
    page["#network-file"].send_keys(str(EXAMPLES / "dense-small.onnx"))
    page["#image-file"].send_keys(str(tmp_path / HOSTILE))
    page.wait_for("#image-name", HOSTILE)
    assert not page.browser.find_elements(By.CSS_SELECTOR, "main img")

    page["#verify"].click()
    page.wait_for("#error", "range: ")
    page.fill(low="0", high="1")
    page["#verify"].click()
    page.wait_for("#verdict", "Not robust")
    assert not page["#error"].is_displayed()

    result = client.get(f"/jobs/{client.get('/jobs').json()['items'][0]['id']}").json()["result"]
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


def test_the_example_and_its_curl_command(page):
    page["#example"].click()
    page.wait_for("#image-name", "digit.png")
    page["[value=robustness]"].click()
    page.fill(radius="1/2")
    page["#verify"].click()
    page.wait_for("#witness", "Difference")
    command = page.text("#curl").replace("curl ", "curl --noproxy '*' ", 1)
    assert '"verdict":"non_robust"' in subprocess.run(["sh", "-c", command], capture_output=True, text=True).stdout


def test_a_bad_file_is_named_as_text(page, tmp_path):
    (tmp_path / HOSTILE).write_text("hello")
    page["#network-file"].send_keys(str(tmp_path / HOSTILE))
    page.wait_for("#error", f"{HOSTILE}: network: this is not a network")
    assert not page.browser.find_elements(By.CSS_SELECTOR, "main img")


def test_a_job_is_listed_and_cancelled(page, client, tmp_path):
    (tmp_path / "hard.cnf").write_text(ENDLESS["dimacs"])
    page["#network-file"].send_keys(str(tmp_path / "hard.cnf"))
    page.wait_for("#network-name", "hard.cnf")
    page["#verify"].click()
    page["#jobs li:first-child progress"]
    page["#jobs li:first-child button:last-child"].click()
    page.wait_for("#answer", "Cancelled")
    assert client.get("/jobs").json()["items"][0]["state"] == "cancelled"


def test_the_docs_load_from_this_host_alone(browser, service):
    page = Page(browser, f"{service.url}/docs")
    page.wait_for("body", "/occlusion")
    loaded = browser.execute_script("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert loaded and all(url.startswith(service.url) for url in loaded) and page.complaints() == []


def test_the_page_asks_for_the_token(browser, tmp_path):
    with Process("serve", tmp_path, token="open sesame", worker=False) as service:
        page = Page(browser, service.url)
        page["#login[open] #token"].send_keys("wrong", Keys.ENTER)
        page.wait_for("#login[open]", "refused")
        page["#token"].send_keys("open sesame", Keys.ENTER)
        page["#example"].click()
        page.wait_for("#network-summary", "→ 10")
        assert "$BNNVERIFY_TOKEN" in page.text("#curl") and "sesame" not in page.text("#curl")
        browser.get("about:blank")
