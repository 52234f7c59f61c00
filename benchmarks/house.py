"""The page for all cameras: 16 local services, paired over HTTPS, with 200,000 events each.

The services have no source, so that they measure the page rather than 16 analyses on one CPU.
"""

import shutil
import statistics
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.harness import measure_median_ms, print_metric, run_in_temporary_directory
from benchmarks.storage import fill_store
from scenewise.storage.events import MAX_EVENTS
from support import house, web_client

# Resolves to the milliseconds until a frame has been drawn with every camera's events.
MEASURE_LIST = """async () => {
  const startTime = performance.now();
  location.hash = "cameras?view=events";
  do await new Promise(requestAnimationFrame);
  while (!document.querySelector(".event") || document.querySelector(".contents small"));
  await new Promise((resolve) => setTimeout(resolve));
  return performance.now() - startTime;
}"""


def main(directory: Path, camera_count: int = 16) -> None:
    fill_store(directory / "0", MAX_EVENTS)
    for index in range(1, camera_count):
        shutil.copytree(directory / "0", directory / str(index))
    with ExitStack() as stack:
        hub = stack.enter_context(house.run_hub(directory / "0", name="hub"))
        for index in range(1, camera_count):
            member = stack.enter_context(house.run_member(directory / str(index), name=f"c{index}"))
            house.pair_camera(hub, member)

        def read_pages(query: str, page_count: int) -> None:
            with house.open_messages(hub, f"events?{query}") as pages:
                assert all(next(pages)["events"] for _ in range(page_count))

        def measure_list(description: str, query: str, page_count: int, repeat_count: int) -> None:
            duration_ms = measure_median_ms(partial(read_pages, query, page_count), repeat_count)
            print_metric(f"{camera_count} cameras, {description}", duration_ms, "ms")

        measure_list("first list", "", camera_count, 1)
        measure_list("list", "", camera_count, 11)
        measure_list("list of a rare label", "label=animal", camera_count, 11)
        with web_client.suspend_process(member.process):
            measure_list("list of the others, while one hangs", "", camera_count - 1, 5)

        browser = stack.enter_context(web_client.launch_chromium())
        page = stack.enter_context(web_client.open_tab(browser, extra_http_headers=hub.headers))
        durations_ms = []
        for _ in range(7):
            page.goto(f"{hub.url}#cameras")
            page.wait_for_selector(".tile")
            page.wait_for_function(
                "() => !document.querySelector('.tiles').textContent.includes('Connecting')"
            )
            durations_ms.append(page.evaluate(MEASURE_LIST))
        print_metric("complete list in Chromium", statistics.median(durations_ms), "ms")


if __name__ == "__main__":
    run_in_temporary_directory(main)
