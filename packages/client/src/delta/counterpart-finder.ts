import { VersionAlignment } from '#pieces'
import { MAX_DELTA_BASE_PIECES, type PieceIndex } from '#protocol'
import { PieceLayout } from '../layout.ts'
import type { StoredVersion } from './delta-context.ts'

/** Finds the pieces of a base version that are likely to contain the earlier content of a piece. */
export class CounterpartFinder {
  readonly #base: StoredVersion
  readonly #target: StoredVersion
  readonly #findInManifest: (piece: PieceIndex) => PieceIndex[]
  #findInPayload: ((piece: PieceIndex) => PieceIndex[]) | undefined

  constructor(base: StoredVersion, target: StoredVersion) {
    this.#base = base
    this.#target = target
    this.#findInManifest = alignLayouts(createManifestLayout(base), createManifestLayout(target))
  }

  /** Returns piece indexes of the base. Returns none for a payload piece until both manifests are decoded. */
  findCounterparts(piece: PieceIndex): PieceIndex[] {
    if (piece < this.#target.body.manifest.length) return this.#findInManifest(piece)
    const [baseLayout, targetLayout] = [this.#base.storage.layout, this.#target.storage.layout]
    if (!baseLayout || !targetLayout) return []
    this.#findInPayload ??= alignLayouts(baseLayout, targetLayout)
    return this.#findInPayload(piece)
  }
}

function alignLayouts(base: PieceLayout, target: PieceLayout): (piece: PieceIndex) => PieceIndex[] {
  const alignment = new VersionAlignment(base.manifest, target.manifest)
  return (piece) => {
    const [span] = target.getPieceSpans(piece)
    const ranges = span ? alignment.estimateBaseRanges(span) : []
    const pieces = ranges.flatMap(({ start, end }) =>
      base.getSpansInRange(start, end).map((baseSpan) => baseSpan.piece),
    )
    // In ascending order, a match continues from one base piece into the next.
    return [...new Set(pieces)].slice(0, MAX_DELTA_BASE_PIECES).sort((a, b) => a - b)
  }
}

/** Lays out the encoded manifest as a payload. Keyed by index, since its pieces keep their indexes if one repeats. */
function createManifestLayout({ body: { manifest } }: StoredVersion): PieceLayout {
  const hashes = manifest.map(({ hash }) => hash)
  const pieces = manifest.map(({ hash, length }, index) => ({
    hash: hashes.indexOf(hash) === index ? hash : `${hash} ${index}`,
    length,
  }))
  return new PieceLayout([], { pieces, files: [], view: null })
}
