import { html, nothing, type TemplateResult } from 'lit'
import { repeat } from 'lit/directives/repeat.js'
import { formatBytes } from 'tabcast'
import { save } from 'tabcast/sw'
import { saveAll } from '../files/save-all.ts'
import { getTitle } from '../room/broadcast-meta.ts'
import type { RoomItem } from '../room/items.ts'
import type { RoomSession } from '../room/room-session.ts'
import { renderCallout, renderHint, scrollToPanel } from './controls.ts'
import { formatDownloadState, renderDownloadStatus } from './download-status.ts'
import { renderIcon } from './icons.ts'

/** The side column's list, which selects the item that the visualizer shows. */
export function renderItemSelector(session: RoomSession): unknown {
  const { items, selectedItem } = session
  if (items.length === 0) return nothing
  const renderRow = (item: RoomItem) =>
    html`<li>${renderItemButton(session, item, item.key === selectedItem?.key, '.broadcast-panel')}</li>`
  return html`
    <section aria-labelledby="broadcasts-title" class="item-selector">
      <header><h2 id="broadcasts-title">Broadcasts</h2>${renderSaveAllButton(session, items, 'quiet')}</header>
      <ul>${repeat(items, ({ key }) => key, renderRow)}</ul>
    </section>
  `
}

/** What an invited tab sees first: every item with its progress and its Save button. */
export function renderFileList(session: RoomSession): TemplateResult {
  const { items, selectedItem } = session
  const renderRow = (item: RoomItem) => html`
    <li>
      ${renderItemButton(session, item, item.key === selectedItem?.key, '.contents')}
      ${renderSaveButton(session, item, `Save ${item.title}`)} ${renderDownloadStatus(session, item)}
    </li>
  `
  const fileItems = items.filter(isSaveable)
  const readableCount = fileItems.filter(({ readable }) => readable).length
  const hasOnlyCopy = items.some(
    (item) => session.poller.roster.hasStatus(item.latest.id) && session.isOnlySource(item),
  )
  return html`
    <section aria-labelledby="file-list-title" class="card file-list">
      <header><h2 id="file-list-title">Shared with you</h2>${renderSaveAllButton(session, items, 'primary')}</header>
      ${readableCount > 0 && readableCount < fileItems.length ? renderHint(`Save all takes the ${readableCount} of ${fileItems.length} that ${readableCount === 1 ? 'has' : 'have'} arrived.`) : nothing}
      <ul>${repeat(items, ({ key }) => key, renderRow)}</ul>
      ${hasOnlyCopy ? renderCallout('warning', 'This browser has the only complete copy in the room now. Save what you need.') : nothing}
    </section>
  `
}

/** @param rowLabel The accessible name of a button in a list row, which is not the primary one. */
export function renderSaveButton(session: RoomSession, item: RoomItem, rowLabel?: string): unknown {
  if (!isSaveable(item)) return nothing
  const isFolder = (item.readable ?? item.latest).kind === 'folder'
  return html`
    <button class=${rowLabel ? '' : 'primary'} aria-label=${rowLabel ?? nothing} aria-disabled=${!item.readable} @click=${() => startSave(session, item)}>
      ${renderIcon('down')}${isFolder && !rowLabel ? 'Save as zip' : 'Save'}
    </button>
  `
}

export function startSave({ feedback }: RoomSession, { readable, title }: RoomItem, path?: string): void {
  if (!readable) return
  const name = readable.kind === 'folder' && path === undefined ? `${getTitle(readable)}.zip` : undefined
  feedback.startUniqueTask(`Saving ${path ?? title}`, (options) => save(readable, { ...options, path, name }))
}

function renderSaveAllButton({ feedback, name }: RoomSession, items: RoomItem[], className: string): unknown {
  const fileItems = items.filter(isSaveable)
  if (fileItems.length < 2) return nothing
  const broadcasts = fileItems.flatMap(({ readable }) => readable ?? [])
  const handleClick = () =>
    feedback.startUniqueTask('Saving all', (options) => saveAll(broadcasts, name, options))
  return html`<button class=${className} aria-disabled=${broadcasts.length === 0} @click=${handleClick}>Save all</button>`
}

function renderItemButton(
  session: RoomSession,
  item: RoomItem,
  isSelected: boolean,
  panel: Parameters<typeof scrollToPanel>[0],
): TemplateResult {
  const { kind, size } = item.latest
  const handleClick = () => {
    session.selectItem(item.key)
    scrollToPanel(panel)
  }
  return html`
    <button class="item" aria-current=${isSelected} @click=${handleClick}>
      ${renderIcon(kind === 'folder' || kind === 'value' ? kind : 'file')}
      <bdi>${item.title}</bdi>
      <small>${formatBytes(size)} · ${formatDownloadState(session, item)}</small>
    </button>
  `
}

function isSaveable({ latest, readable }: RoomItem): boolean {
  return (readable ?? latest).kind !== 'value'
}
