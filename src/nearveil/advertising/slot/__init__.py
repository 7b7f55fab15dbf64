"""The browser slot: the static files that a publisher hosts, and the Python that runs in them.

`bundle` writes the files. In the browser, `static/page.js` defines the elements, `static/worker.js`
starts Pyodide, and `nearveil.ads.browser` does its jobs with the same client as on a desktop.
"""
