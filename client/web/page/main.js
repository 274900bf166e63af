"use strict";

new Page(new View(), JSON.parse(byId("data", HTMLScriptElement).text)).start();
