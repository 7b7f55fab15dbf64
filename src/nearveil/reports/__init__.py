"""Tables, HTML pages and pictures of results. Only a picture needs Matplotlib."""
