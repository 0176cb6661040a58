"""What a person does on the page."""

from playwright.sync_api import expect

from mmagent.images import encode


def png(image, name="photo.png"):
    return {"name": name, "mimeType": "image/png", "buffer": encode(image)}


def send(page, text="", *files):
    if files:
        page.set_input_files("#box input[type=file]", files)
        expect(page.locator("#box .thumbnail-item:has(.delete-button)")).to_have_count(len(files))
    page.fill("#box textarea", text)
    page.click("#box .submit-button")


def answered(page, text):
    """Wait until the latest question has this answer, and the page is ready for another."""
    expect(page.locator(".mm-trajectory:not(.mm-live) .mm-exchange:last-child .mm-outcome p")).to_have_text(
        text
    )
    page.wait_for_selector("#download")


def widths(page, selector="#trace img"):
    """Of the images, as the browser decoded them."""
    decoded = "all => Promise.all(all.map(image => image.decode().then(() => image.naturalWidth)))"
    return page.locator(selector).evaluate_all(decoded)
