#include "hub/pages.h"

namespace planish {

http::Response page(std::string_view path) {
  static const std::map<std::string_view, std::string_view> files{{
                                                                      "/index.html",
#include "index.html.inc"
                                                                  },
                                                                  {
                                                                      "/palette.css",
#include "palette.css.inc"
                                                                  },
                                                                  {
                                                                      "/hub.css",
#include "hub.css.inc"
                                                                  },
                                                                  {
                                                                      "/icon.svg",
#include "icon.svg.inc"
                                                                  },
                                                                  {
                                                                      "/main.js",
#include "main.js.inc"
                                                                  },
                                                                  {
                                                                      "/api.js",
#include "api.js.inc"
                                                                  },
                                                                  {
                                                                      "/parts.js",
#include "parts.js.inc"
                                                                  },
                                                                  {
                                                                      "/charts.js",
#include "charts.js.inc"
                                                                  },
                                                                  {
                                                                      "/graph.js",
#include "graph.js.inc"
                                                                  },
                                                                  {
                                                                      "/projects.js",
#include "projects.js.inc"
                                                                  },
                                                                  {
                                                                      "/run.js",
#include "run.js.inc"
                                                                  },
                                                                  {
                                                                      "/compare.js",
#include "compare.js.inc"
                                                                  },
                                                                  {
                                                                      "/devices.js",
#include "devices.js.inc"
                                                                  }};
  // The script shows whichever page the address names.
  const auto& [name, text] = *files.find(files.contains(path) ? path : "/index.html");
  return {.body = std::string(text),
          .type = name.ends_with(".js")    ? "text/javascript; charset=utf-8"
                  : name.ends_with(".css") ? "text/css"
                  : name.ends_with(".svg") ? "image/svg+xml"
                                           : "text/html; charset=utf-8",
          .headers = {{"Content-Security-Policy",
                       "default-src 'self'; frame-ancestors 'none'; base-uri 'none'; form-action 'none'"},
                      {"Cache-Control", "no-cache"}}};
}

std::string list_projects(RunStore& store) {
  std::string reply;
  store.database().read([&](Sql& sql) {
    reply = *sql.text(
        R"(SELECT json_object('projects', json_group_array(json_object('id', id, 'name', name, 'runs', runs, 'updated', updated)))
        FROM (SELECT id, name, (SELECT count(*) FROM runs WHERE project = p.id AND deleted = 0) AS runs,
                     coalesce((SELECT max(started) FROM runs WHERE project = p.id AND deleted = 0), created) AS updated
              FROM projects p WHERE NOT deleted ORDER BY updated DESC) WHERE runs > 0 OR id != 0)");
  });
  return reply;
}

}  // namespace planish
