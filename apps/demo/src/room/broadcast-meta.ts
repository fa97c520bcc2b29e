/** What the demo puts in a broadcast's `name` and `meta`. Any driver can publish anything, so it is validated. */
import type { Broadcast } from 'tabcast'
import * as v from 'valibot'

/** The previous version stays live, since its pieces are what the next one reuses. */
export const KEEP_VERSIONS = 2

/** The name of the broadcast that carries the room's name. The page does not list it. */
export const ROOM_NAME_BROADCAST = 'tabcast:room-name'

const SampleMetaSchema = v.object({
  sample: v.picklist(['cities', 'noise', 'race']),
  /** Every tab applies this limit while it uploads the sample. */
  uploadBytesPerSecond: v.pipe(v.number(), v.minValue(1024)),
  change: v.optional(v.object({ rowIndex: v.number(), previousId: v.string() })),
})

const TitleMetaSchema = v.object({ title: v.pipe(v.string(), v.nonEmpty()) })

export type SampleMeta = v.InferOutput<typeof SampleMetaSchema>

/** Returns `undefined` for a broadcast that is not one of the demo's samples. */
export function getSampleMeta({ meta }: Pick<Broadcast, 'meta'>): SampleMeta | undefined {
  return v.is(SampleMetaSchema, meta) ? meta : undefined
}

/** All versions share one `name`, so a version with another file name has that in `meta.title`. */
export function getTitle({ name, kind, meta }: Pick<Broadcast, 'name' | 'kind' | 'meta'>): string {
  return v.is(TitleMetaSchema, meta) ? meta.title : name || `Unnamed ${kind}`
}

/** Returns a key that all versions of a name share. */
export function getItemKey({ name, id }: Pick<Broadcast, 'name' | 'id'>): string {
  return name ? `name:${name}` : `id:${id}`
}

/** Groups broadcasts by item. Both the items and each item's versions are ordered newest first. */
export function groupVersions(broadcasts: Iterable<Broadcast>): Map<string, Broadcast[]> {
  return Map.groupBy(
    [...broadcasts].sort((a, b) => b.version - a.version),
    getItemKey,
  )
}
