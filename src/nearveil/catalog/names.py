"""The names that exports usually give their columns, likeliest first."""

ID_NAMES = (
    *("id", "item_id", "offer_id", "ad_id", "sku", "seller_sku", "product_id"),
    *("doc_id", "document_id", "uuid", "asin"),
)
QUERY_NAMES = ("query", "queries", "query_text", "search", "search_term", "question", "keywords")
VECTOR_NAMES = ("vector", "vectors", "embedding", "embeddings", "emb", "vec")
TAG_NAMES = ("tags", "tag_list", "interests", "keywords", "topics", "categories", "genres")

TITLE_NAMES = (
    *("title", "product_title", "product_name", "item_name", "name", "headline", "product"),
    *QUERY_NAMES,
    *("post_title", "titel", "titre", "titolo", "título", "titulo", "tytuł", "bezeichnung"),
    *("produktname", "artikelname", "nom", "nome", "nombre", "naam", "namn", "navn", "nazwa"),
    *("název", "nimi", "название", "наименование", "имя", "名称", "标题", "名前", "商品名", "이름"),
)
BODY_NAMES = (
    *("description", "product_description", "text", "body", "content", "summary", "body_html"),
    *("item_description", "long_description", "description_html", "post_content", "page_content"),
    *("beschreibung", "descripción", "descripcion", "descrizione", "descrição", "beschrijving"),
    *("beskrivning", "beskrivelse", "opis", "popis", "kuvaus", "описание", "描述", "説明", "설명"),
)
BRAND_NAMES = ("brand", "manufacturer")
MODEL_NAMES = ("mpn", "model_number")
SUMMARY_NAMES = (
    *("short_description", "description_short", "post_excerpt", "excerpt", "kurzbeschreibung"),
    *("description_courte", "descripción_corta", "breve_descrizione", "descrição_curta"),
    *("korte_beschrijving", "kort_beskrivning", "krótki_opis", "краткое_описание"),
)
COLOUR_NAMES, SIZE_NAMES = ("color", "colour"), ("size",)
GTIN_NAMES = ("gtin", "gtin13", "ean", "upc", "barcode", "variant_barcode", "variant_barcodes")
SHOP_NAMES = ("price", "regular_price", "link", "availability", "sku", *GTIN_NAMES)
"""A table with one of these columns is a shop's, so its `size` is worth searching."""

KNOWN_TEXT_NAMES = (*TITLE_NAMES, *BRAND_NAMES, *MODEL_NAMES, *BODY_NAMES, *SUMMARY_NAMES)
KNOWN_NAMES = (*ID_NAMES, *VECTOR_NAMES, *TAG_NAMES, *KNOWN_TEXT_NAMES)
