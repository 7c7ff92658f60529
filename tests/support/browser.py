"""Prefect's UI in a headless Chromium."""

from contextlib import contextmanager

from selenium import webdriver
from selenium.common.exceptions import StaleElementReferenceException
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from subjob.server.local import UI_PATH
from tests.support.programs import find_program

_ARGUMENTS = [
    "--headless=new",
    "--no-sandbox",  # it can't start as root otherwise
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--disable-background-networking",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,1800",
]


class BrowserPage:
    def __init__(self, driver, url):
        self.driver, self._url = driver, url

    def open(self, path):
        self.driver.get(self._url + UI_PATH + path)

    def wait_until(self, condition):
        wait = WebDriverWait(self.driver, 120, 0.2, ignored_exceptions=[StaleElementReferenceException])
        return wait.until(lambda _: condition())

    def find_element(self, xpath):
        return self.wait_until(lambda: self.driver.find_element(By.XPATH, xpath))

    def click(self, text):
        control = "*[self::button or self::a or @role='option' or @role='menuitem']"
        self.find_element(f"(//{control}[contains(., '{text}')])[last()]").click()

    def find_text_box(self, label):
        return self.find_element(f"//label[starts-with(., '{label}')]/following::textarea[1]")

    def wait_for_text(self, *texts):
        """The page's text, once it has all of these."""
        return self.wait_until(lambda: all(text in self.text for text in texts) and self.text)

    @property
    def text(self):
        return self.driver.find_element(By.TAG_NAME, "body").text


@contextmanager
def open_logged_in_page(url, login):
    options = webdriver.ChromeOptions()
    options.binary_location = find_program("chromium")
    for argument in _ARGUMENTS:
        options.add_argument(argument)
    # With the driver's path, Selenium downloads nothing and sends no statistics.
    with webdriver.Chrome(options, webdriver.ChromeService(find_program("chromedriver"))) as driver:
        page = BrowserPage(driver, url)
        page.open("/")
        if login:
            page.find_element("//input[@type='password']").send_keys(login + "\n")
        page.wait_for_text("Deployments")
        yield page
