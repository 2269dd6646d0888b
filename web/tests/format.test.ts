import assert from "node:assert/strict";
import { test } from "node:test";
import { indexed, shortened } from "../src/board/shortening";
import { formatBytes, formatExact, formatMs } from "../src/profile/units";
import { formatDuration, formatInteger, formatNumber, matcher } from "../src/shared/format";
import { toHtml } from "../src/shared/markdownHtml";

/** Each key is the text that its value must be formatted as. */
function expectFormats(format: (value: number) => string, cases: Record<string, number>): void {
  assert.deepEqual(
    Object.values(cases).map((value) => format(value)),
    Object.keys(cases),
  );
}

test("numbers", () => {
  expectFormats(formatNumber, {
    "0": -0,
    "1,200": 1200,
    "0.3": Math.fround(0.3),
    "1e-5": 1e-5,
    "1.5e10": 1.5e10,
    NaN: Number.NaN,
    "−∞": -Infinity,
  });
  assert.equal(formatInteger("9223372036854775807"), "9,223,372,036,854,775,807");
});

test("durations", () => {
  expectFormats(formatDuration, {
    "0s": 0,
    "1.23s": 1.234,
    "1m": 59.96,
    "1m 10s": 70,
    "1h": 3601,
    "2d 10h": 58 * 3600,
    "-2m": -120,
    "": Number.NaN,
  });
});

test("times in a profile are rounded as the terminal rounds them", () => {
  expectFormats(formatMs, {
    "0 ms": 0,
    "500 ns": 0.0005,
    "1.0 µs": 0.0009999,
    "2.5 µs": 0.0025,
    "250 µs": 0.25,
    "1.0 ms": 0.9999,
    "100 ms": 99.96,
    "1.00 s": 999.6,
    "-12.3 s": -12_340,
  });
  expectFormats(formatExact, { "0 ns": 0, "100 ns": 100, "1.5 ms": 1.5e6, "3600.000000007 s": 3600e9 + 7 });
});

test("sizes", () =>
  expectFormats(formatBytes, { "0 B": 0, "1.5 KiB": 1536, "-2 MiB": -(2 ** 21), "1024 TiB": 2 ** 50 }));

test("a search is a regular expression, or plain text while it is not a valid one", () => {
  const names = ["Train/loss", "f(x)"];
  assert.deepEqual(
    ["^train", "F("].map((search) => names.filter(matcher(search).matches)),
    [["Train/loss"], ["f(x)"]],
  );
});

test("shortened run names keep the words in which they differ", () => {
  const names = ["0.001", "0.01", "0.1"].map((rate) => `imagenet_resnet50_baseline_lr${rate}_cosine_final`);
  for (let width = 8; width <= names[0].length; width++) {
    const short = names.map((name) => shortened(name, indexed(names), (text) => text.length <= width));
    assert.equal(new Set(short).size, names.length, String(short));
    assert.ok(
      short.every((text) => text.length <= width),
      String(short),
    );
  }
  assert.equal(
    shortened(names[0], indexed(names), () => true),
    names[0],
  );
});

test("Markdown keeps plain tags without their attributes, and shows other tags and remote images as text", () => {
  const html = toHtml('**a** <b onclick="x">b</b> <eos> ![c](http://outside.invalid/c.png)');
  assert.equal(html, "<p><strong>a</strong> <b>b</b> &lt;eos&gt; ![c](http://outside.invalid/c.png)</p>\n");
  assert.deepEqual([">".repeat(100), "a".repeat(50_001)].map(toHtml), [null, null]);
});
