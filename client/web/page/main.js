"use strict";

/** The served page has none. @type {PageData | null} */
const pageData = JSON.parse(byId("data", HTMLScriptElement).text);
if (pageData) new Page(new View(), pageData).start();
else Explorer.open(new View());
