// Decodes a chart's binary reply: the header's length, a JSON list of line headers, then columns of 64-bit numbers.
import { post } from "../shared/api";

export async function fetchColumns<Header>(path: string, query: object, columnCount: number) {
  const buffer = await (await post(path, query)).arrayBuffer();
  const headerSize = new DataView(buffer).getUint32(0, true);
  const headers: Header[] = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 8, headerSize)));
  const columnBytes = (buffer.byteLength - 8 - headerSize) / columnCount;
  let next = 8 + headerSize;
  /** Reads the next line's slice of each column. The first column holds steps, and the others hold doubles. */
  const take = (size: number) => {
    const start = next;
    next += 8 * size;
    const doubles = (column: number) => new Float64Array(buffer, start + (column + 1) * columnBytes, size);
    return {
      steps: new BigInt64Array(buffer, start, size),
      doubles: Array.from({ length: columnCount - 1 }, (_, column) => doubles(column)),
    };
  };
  return { headers, take };
}
