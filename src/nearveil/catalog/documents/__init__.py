"""Read Markdown, text and HTML files, and LangChain's documents, as a table of passages."""
