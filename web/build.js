// Bundles the pages into the Python package, with the licence of every package that ends up in them.
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL(".", import.meta.url));
const outdir = join(root, "../src/stepsight/board/static");
const entryPoints = [
  { in: "src/board/main.tsx", out: "board" },
  { in: "src/board/board.html", out: "board" },
  { in: "src/hub/main.tsx", out: "hub" },
  { in: "src/hub/hub.html", out: "hub" },
  { in: "src/shared/icon.svg", out: "icon" },
];

const { metafile } = await build({
  absWorkingDir: root,
  entryPoints,
  outdir,
  bundle: true,
  minify: true,
  metafile: true,
  format: "esm",
  target: "es2022",
  legalComments: "none",
  loader: { ".html": "copy", ".svg": "copy" },
  logLevel: "warning",
});

const packages = new Set(
  Object.keys(metafile.inputs).flatMap((path) => path.match(/^.*node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []),
);
// dagre's own bundle holds graphlib.
packages.add("node_modules/@dagrejs/graphlib");
const licences = [...packages].sort().map((folder) => {
  const read = (file) => readFileSync(join(root, folder, file), "utf8");
  const files = readdirSync(join(root, folder)).filter((file) => /^licen[cs]e/i.test(file));
  if (!files.length) throw new Error(`${folder} has no licence file`);
  const { name, version } = JSON.parse(read("package.json"));
  return `======== ${name} ${version}\n\n${files.map(read).join("\n")}`;
});
writeFileSync(join(outdir, "LICENSES.txt"), licences.join("\n\n"));
