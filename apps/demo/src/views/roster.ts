import { html, nothing, type TemplateResult } from 'lit'
import type { RoomItem } from '../room/items.ts'
import type { RoomSession } from '../room/room-session.ts'
import { type HolderStatus, parseStoreId, type RosterEntry } from '../room/roster.ts'
import { renderHint } from './controls.ts'
import { formatPercent } from './format.ts'
import { type IconName, renderIcon } from './icons.ts'

const STATUS_LABELS: Record<HolderStatus, [icon: IconName, text: string]> = {
  stuck: ['warning', 'Stuck'],
  left: ['left', 'Left'],
  behind: ['clock', 'Behind'],
  idle: ['pause', 'Not fetching'],
  receiving: ['down', 'Receiving'],
  complete: ['check', 'Has it'],
  publisher: ['up', 'Publisher'],
}

export function renderRoster(
  { poller: { roster }, mesh }: RoomSession,
  { latest }: RoomItem,
): TemplateResult {
  const entries = roster.listEntries(latest.id, performance.now())
  const renderEntry = ({ member, status, fraction }: RosterEntry) => {
    const [icon, text] = STATUS_LABELS[status]
    const remark =
      (member.storeId === parseStoreId(mesh.tabId) && 'this tab') ||
      (roster.ownStoreIds.has(member.storeId) && 'this browser') ||
      (status !== 'left' && !roster.isPresent(member) && 'left')
    return html`
      <li class=${status}>
        ${renderIcon(icon)}<bdi>${member.label || 'Unnamed tab'}</bdi>${remark ? html`<small>${remark}</small>` : nothing}
        <span>${text}${fraction < 1 ? ` · ${formatPercent(fraction)}` : ''}</span>
      </li>
    `
  }
  return html`
    <section class="card roster" aria-labelledby="roster-title">
      <h2 id="roster-title">Who has it</h2>
      ${entries.some(({ status }) => status === 'stuck') ? renderHint('A stuck tab may be asleep or off the network. Waking or reloading it loses nothing.') : nothing}
      <ul>${entries.map(renderEntry)}</ul>
    </section>
  `
}
