#pragma once

#include <string_view>

namespace sparsesmith::html {

inline constexpr std::string_view style_sheet = R"css(
:root { color-scheme: light dark; --page: #fff; --card: #f5f6f8; --ink: #1b1f24; --faint: #59626e;
  --rule: #d9dde3; --accent: #0b62d6; --muted: #a4adb9; --warn: #8a4a00; --warn-card: #fff2dc }
@media (prefers-color-scheme: dark) {
  :root { --page: #111418; --card: #1a1f26; --ink: #e4e8ee; --faint: #9ba6b4; --rule: #323a45;
    --accent: #62a8ff; --muted: #5c6877; --warn: #ffc670; --warn-card: #382a10 }
}
* { box-sizing: border-box }
body { margin: 0 auto; padding: 24px 16px 64px; max-width: 1180px; background: var(--page); color: var(--ink);
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 26px; margin: 0 }
h2 { font-size: 20px; margin: 40px 0 8px; padding-top: 16px; border-top: 1px solid var(--rule) }
h3 { font-size: 16px; margin: 24px 0 6px }
h4 { font-size: 14px; margin: 16px 0 6px }
p { margin: 6px 0 }
a { color: var(--accent); text-decoration: none }
small, .lead, dt, th { color: var(--faint); font-weight: 400 }
h2 small, h3 small { display: block; font-size: 13px }
code, pre { font: 13px/1.4 ui-monospace, monospace }
pre { margin: 4px 0 12px; white-space: pre-wrap }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 5px 10px; text-align: left; border-bottom: 1px solid var(--rule); overflow-wrap: break-word }
th { font-size: 13px }
.n { text-align: right; white-space: nowrap }
.summary table { table-layout: fixed }
.summary th:nth-child(2) { width: 11em }
.summary tbody tr:nth-child(3) { font-weight: 600; background: var(--card) }
td[data-h=notes] { color: var(--warn); font-weight: 600 }
.mark { padding: 8px 12px; border-radius: 6px; background: var(--warn-card); color: var(--warn) }
dl { display: flex; flex-wrap: wrap; gap: 8px 28px; margin: 10px 0 }
dt { font-size: 12px }
dd { margin: 0 }
.setting { display: grid; grid-template-columns: 1fr minmax(0, 376px); gap: 10px; align-items: start }
.charts, .parameters { display: grid; gap: 10px; margin: 10px 0 }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(300px, 100%), 1fr)) }
.parameters { grid-template-columns: repeat(auto-fill, minmax(150px, 1fr)) }
figure { margin: 0; padding: 10px; border-radius: 8px; background: var(--card) }
figcaption { font-size: 13px; font-weight: 600; margin-bottom: 4px }
figcaption small { display: block; font-size: 12px }
svg { display: block; width: 100%; font-size: 11px; fill: var(--ink) }
.middle { text-anchor: middle } .end { text-anchor: end } .faint { fill: var(--faint) }
.accent { fill: var(--accent) } .muted { fill: var(--muted) }
path { fill: none; stroke-linecap: round; stroke-linejoin: round }
.grid { stroke: var(--rule) }
.line { stroke: var(--accent); stroke-width: 2 }
.dots { stroke: var(--muted); stroke-width: 4 } .won { stroke: var(--accent) }
.reach { stroke: var(--faint) } .default { stroke-width: 10 } .winner { stroke-width: 7 }
.classic { stroke: var(--warn); stroke-width: 7; stroke-linecap: square }
.terms { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(200px, 100%), 1fr)); font-size: 13px }
.terms dt { font-weight: 600 }
.overview { display: grid; grid-template-columns: minmax(min-content, 3fr) minmax(0, 2fr); gap: 16px; align-items: start }
.overview th.n { white-space: normal }
.overview td:first-child { overflow-wrap: anywhere; min-width: 15em }
.overview small { display: block; font-size: 12px }
.overview figure { position: sticky; top: 8px }
@media (max-width: 1000px) { .overview { display: block } .overview figure { position: static; max-width: 560px; margin-top: 10px } }
summary { cursor: pointer; margin: 6px 0 }
@media (max-width: 760px) {
  .setting { display: block }
  thead { display: none }
  table, tbody { display: block }
  tr { display: grid; grid-template-columns: repeat(3, 1fr); gap: 4px 8px; padding: 8px; border-bottom: 1px solid var(--rule) }
  td, td.n { padding: 0; border: 0; text-align: left; white-space: normal; overflow-wrap: anywhere }
  td:empty { display: none }
  td[data-h=winner] { grid-column: span 2 }
  td[data-h=problem], td[data-h=device] { grid-column: span 3 }
  td::before { content: attr(data-h); display: block; font-size: 11px; font-weight: 400; color: var(--faint) }
}
)css";

}  // namespace sparsesmith::html
