from site_page import browser, laptop, page_file, phone, visitor

__all__ = ["browser", "laptop", "page_file", "phone", "visitor"]
