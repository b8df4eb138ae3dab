import type { Revision } from "../../../../profiles/prml/chain/revision.ts";
import { abbreviateDigest } from "../../../../profiles/prml/findings.ts";
import { getInclusionSpans } from "../../../core/merkle/spans.ts";
import { type Markup, markup } from "../markup.ts";

const ROW_HEIGHT = 28;
const LANE_WIDTH = 18;
const LABEL_WIDTH = 250;

/**
 * Draws `revisions` in log order, each linked to the one that it amends. Each branch or additional root gets its own
 * lane.
 */
export function renderRevisionGraph(revisions: readonly Revision[]): Markup {
  const points = new Map<Revision, { x: number; y: number }>();
  let laneCount = 0;
  for (const revision of revisions) {
    const { predecessor } = revision;
    const parentPoint = predecessor?.successors[0] === revision ? points.get(predecessor) : undefined;
    points.set(revision, {
      x: parentPoint?.x ?? LANE_WIDTH * (0.5 + laneCount++),
      y: ROW_HEIGHT * (0.5 + points.size),
    });
  }
  const links = [...points].map(([{ predecessor }, { x, y }]) => {
    const startPoint = predecessor && points.get(predecessor);
    return (
      startPoint &&
      markup`<path d="M${startPoint.x} ${startPoint.y}Q${x} ${startPoint.y} ${x} ${startPoint.y + ROW_HEIGHT / 2}V${y}"/>`
    );
  });
  const nodes = [...points].map(
    ([{ digest, first }, { x, y }]) =>
      markup`<circle cx="${x}" cy="${y}" r="5"/><text x="${LANE_WIDTH * laneCount + 8}" y="${y + 4}">entry ${first.inclusion.index} · ${abbreviateDigest(digest)}</text>`,
  );
  const label = `The links between revisions run in ${laneCount} lines, oldest first`;
  return renderSvg(label, LANE_WIDTH * laneCount + LABEL_WIDTH, ROW_HEIGHT * points.size, markup`${links}${nodes}`);
}

/** Draws the path from the root to entry `index`, with the receipt's sibling hash at each level. */
export function renderInclusionDiagram(index: number, size: number): Markup {
  const siblings = getInclusionSpans(index, size).reverse();
  const [centerX, branchWidth] = [200, 30];
  const bottom = ROW_HEIGHT * (siblings.length + 1);
  const branches = siblings.map(({ start, end }, i) => {
    const [side, y] = [start > index ? 1 : -1, ROW_HEIGHT * (i + 1)];
    const rangeLabel = end - start === 1 ? `entry ${start}` : `${start}–${end - 1}`;
    return markup`<path class="sibling" d="M${centerX} ${y}L${centerX + side * branchWidth} ${y + ROW_HEIGHT * 0.7}"/><circle class="sibling" cx="${centerX + side * branchWidth}" cy="${y + ROW_HEIGHT * 0.7}" r="4"/>
      <text x="${centerX + side * (branchWidth + 10)}" y="${y + ROW_HEIGHT * 0.7 + 4}" text-anchor="${side > 0 ? "start" : "end"}">${rangeLabel}</text><circle cx="${centerX}" cy="${y}" r="3"/>`;
  });
  return renderSvg(
    `The path from the root of ${size} entries to entry ${index}, which passes ${siblings.length} siblings`,
    2 * centerX,
    bottom + ROW_HEIGHT + 8,
    markup`<text x="${centerX}" y="16" text-anchor="middle">signed root</text><path d="M${centerX} ${ROW_HEIGHT}V${bottom}"/>${branches}
      <circle cx="${centerX}" cy="${bottom}" r="6"/><text x="${centerX}" y="${bottom + 26}" text-anchor="middle">entry ${index}</text>`,
  );
}

function renderSvg(label: string, width: number, height: number, content: Markup): Markup {
  return markup`<svg class="diagram" role="img" aria-label="${label}" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}">${content}</svg>`;
}
