import { html, nothing, type TemplateResult } from 'lit'
import { keyed } from 'lit/directives/keyed.js'
import type { DemoApp } from '../app.ts'
import type { RoomSession } from '../room/room-session.ts'
import { renderBroadcastPanel } from './broadcast-panel.ts'
import { renderContents } from './contents.ts'
import { openDialog, renderCallout } from './controls.ts'
import { renderExperiments, renderRace } from './experiments.ts'
import { renderPrompt, renderTray } from './feedback.ts'
import { formatCount } from './format.ts'
import { HOW_IT_WORKS } from './how-it-works.ts'
import { renderIcon } from './icons.ts'
import { renderLinkDialogs } from './invite.ts'
import { renderFileList, renderItemSelector } from './item-list.ts'
import { renderRoomSummary } from './room-summary.ts'
import { renderRoomsDialog } from './rooms-dialog.ts'
import { renderRoster } from './roster.ts'
import { renderSharePanel, renderTextDialog } from './share-panel.ts'
import { renderNameRequest, renderThisTab } from './this-tab.ts'
import { renderWaitingRoom } from './welcome.ts'

const BRAND = html`<h1><img src="icon.svg" alt="" width="28" height="28" /><span>Tabcast</span></h1>`

export function renderPage(app: DemoApp): TemplateResult {
  const { session, feedback, roomList } = app
  const openRooms = () => feedback.reportFailure(roomList.refresh().then(() => openDialog('rooms')))
  return html`
    <header class="masthead">
      ${BRAND}
      <button class="room-name" aria-haspopup="dialog" aria-label="Room: ${session.name}" @click=${openRooms}>
        <bdi>${session.name}</bdi>${renderIcon('chevron')}
      </button>
      ${renderConnection(session)}
      <button @click=${() => openDialog('invite')}>${renderIcon('invite')}Invite</button>
    </header>
    <main>
      ${renderAlerts(session)}
      ${keyed(session, session.mesh.isDriver ? renderDriverPage(session) : renderInvitedPage(app))}
      ${renderTray(feedback)}
    </main>
    ${renderRoomsDialog(app)} ${renderLinkDialogs(app)} ${renderTextDialog(session)} ${renderPrompt(feedback)}
  `
}

/** The page before the tab has joined a room, or with `errorMessage` if it cannot. */
export function renderStartup(errorMessage?: string): TemplateResult {
  const failure = html`
    <section class="card" role="alert">
      <h2>This tab cannot join the room</h2>
      <p>${errorMessage}</p>
      <a class="button" href="./">Go to this browser’s rooms</a>
    </section>
  `
  return html`
    <header class="masthead">${BRAND}</header>
    <main class="startup">${errorMessage ? failure : html`<p class="connection" role="status">Connecting…</p>`}</main>
  `
}

function renderDriverPage(session: RoomSession): TemplateResult {
  const item = session.selectedItem
  return html`
    <div class="columns">
      <div class="column">
        ${renderRoomSummary(session)} ${renderRace(session)} ${renderBroadcastPanel(session, item)}
        ${item ? html`<div class="details">${renderContents(session, item)}${renderRoster(session, item)}</div>` : HOW_IT_WORKS}
      </div>
      <div class="column side">
        ${renderSharePanel(session)} ${renderItemSelector(session)} ${renderExperiments(session)} ${renderThisTab(session)}
      </div>
    </div>
  `
}

function renderInvitedPage(app: DemoApp): TemplateResult {
  const { session, invitedView } = app
  const item = session.selectedItem
  const showsVisualizer = invitedView === 'visualizer'
  const renderToggle = (label: string, view: 'files' | 'visualizer') => {
    const isCurrent = (invitedView ?? 'files') === view
    const selectView = () => {
      if (!isCurrent) app.invitedView = view
      app.feedback.onChange()
    }
    return html`<button aria-pressed=${isCurrent} @click=${selectView}>${label}</button>`
  }
  // Both views stay mounted, so that a video keeps playing and the visualizer keeps recording.
  const visualizerView = () => html`
    <div class="columns" ?hidden=${!showsVisualizer}>
      <div class="column">${renderBroadcastPanel(session, item)}${item && renderRoster(session, item)}</div>
      <div class="column side">${renderItemSelector(session)}</div>
    </div>
  `
  return html`
    ${renderNameRequest(session)}
    <div class="view-toggle" role="group" aria-label="View">${renderToggle('Files', 'files')}${renderToggle('Watch it spread', 'visualizer')}</div>
    <div class="received" ?hidden=${showsVisualizer}>
      ${item ? renderFileList(session) : renderWaitingRoom(session)} ${item && renderContents(session, item)}
      <div class="side">${renderThisTab(session)}</div>
    </div>
    ${invitedView ? visualizerView() : nothing}
  `
}

function renderConnection({ mesh: { state }, poller: { tabCount } }: RoomSession): TemplateResult {
  const online = html`${formatCount(Math.max(1, tabCount), 'tab')}<span> in this room</span>`
  return html`<p class="connection ${state}" role="status">${state === 'online' ? online : state === 'offline' ? 'Offline' : 'Connecting…'}</p>`
}

function renderAlerts({ mesh, removals }: RoomSession): unknown {
  const messages = removals.pending.map(
    ({ type, title }) =>
      `${type === 'destroy' ? 'Destroying' : 'Unpersisting'} “${title}” is pending. Keep this page open until the server has it.`,
  )
  if (mesh.state === 'offline') {
    messages.unshift(
      'The server cannot be reached. Check this device’s network. This tab keeps trying, and what it has can still be saved.',
    )
  }
  if (messages.length === 0) return nothing
  return html`<div class="column" role="alert">${messages.map((message) => renderCallout('warning', message))}</div>`
}
