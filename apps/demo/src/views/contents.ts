import { html, type TemplateResult } from 'lit'
import { keyed } from 'lit/directives/keyed.js'
import { getSampleMeta, getTitle } from '../room/broadcast-meta.ts'
import type { RoomItem } from '../room/items.ts'
import type { RoomSession } from '../room/room-session.ts'
import { renderHint } from './controls.ts'
import { startSave } from './item-list.ts'
import './cities-query.ts'
import './file-preview.ts'

/** The preview of the newest version that is complete. */
export function renderContents(session: RoomSession, item: RoomItem): TemplateResult {
  const { readable, latest } = item
  const isCities = getSampleMeta(latest)?.sample === 'cities'
  const renderBody = () => {
    if (!readable) return renderHint('Shown once this tab has all of it.')
    if (isCities) {
      const holders = session.peers.active.filter((peer) => peer.isComplete(readable.id))
      return html`<cities-query .broadcast=${readable} .peers=${holders}></cities-query>`
    }
    return html`<file-preview .broadcast=${readable} .onSave=${(path: string) => startSave(session, item, path)}></file-preview>`
  }
  const fileHeading = session.mesh.isDriver ? 'Contents' : getTitle(readable ?? latest)
  return html`
    <section class="card contents" aria-labelledby="contents-title">
      <h2 id="contents-title"><bdi>${isCities ? 'Broadcast once, queried in every tab' : fileHeading}</bdi></h2>
      ${keyed(readable?.id, renderBody())}
    </section>
  `
}
