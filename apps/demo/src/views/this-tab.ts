import { html, nothing, type TemplateResult } from 'lit'
import { formatBytes } from 'tabcast'
import { isGeneratedLabel } from '../browser/tab-labels.ts'
import type { RoomSession } from '../room/room-session.ts'
import { renderHint, renderTextForm } from './controls.ts'

export function renderThisTab(session: RoomSession): TemplateResult {
  const { mesh, feedback } = session
  const onSubmit = (label: string) => feedback.reportFailure(session.renameTab(label))
  return html`
    <section aria-labelledby="this-tab-title">
      <h2 id="this-tab-title">This tab <small>${mesh.isDriver ? 'Driver: it can publish' : 'It receives and passes on'}</small></h2>
      ${renderTextForm({ label: 'This tab’s name', buttonLabel: 'Rename', value: mesh.label, onSubmit })}
      ${renderStorage(session)}
    </section>
  `
}

/** Asks an invited user for a name until the tab has one. It is not modal: files arrive meanwhile. */
export function renderNameRequest(session: RoomSession): unknown {
  if (!isGeneratedLabel(session.mesh.label)) return nothing
  const onSubmit = (label: string) => session.feedback.reportFailure(session.renameTab(label))
  return html`
    <section class="name-request" aria-labelledby="name-request-title">
      <div><h2 id="name-request-title">What is your name?</h2>${renderHint('So that the room can see who has the files.')}</div>
      ${renderTextForm({ label: 'Your name', buttonLabel: 'Set name', onSubmit })}
    </section>
  `
}

function renderStorage(session: RoomSession): unknown {
  const { usage } = session.peers
  if (!usage) return nothing
  const otherTabsRow = html`<li><span>By other open tabs</span><b>${formatBytes(usage.otherTabsBytes)}</b></li>`
  return html`
    <ul class="storage" aria-label="Storage in use">
      <li>
        <span>Stored for this room</span><b>${formatBytes(usage.ownBytes)}</b>
        <button class="quiet" @click=${() => session.feedback.reportFailure(confirmClear(session))}>Clear</button>
      </li>
      ${usage.otherTabsBytes > 0 ? otherTabsRow : nothing}
    </ul>
  `
}

async function confirmClear(session: RoomSession): Promise<void> {
  // A pending destroy exists only in the store.
  if (session.removals.pending.length > 0)
    throw new Error('A removal is pending. Clear once the server is back.')
  const listItems = session.listLastCopies()
  const scope =
    'This deletes what this tab and closed tabs stored for this room. Other rooms and saved files stay.'
  const choice = await session.feedback.showPrompt({
    title: `Clear “${session.name}” from this browser?`,
    message:
      listItems.length > 0
        ? `${scope} No other browser in the room has these, so it may be their last copy:`
        : scope,
    listItems,
    choices: ['Clear'],
  })
  if (choice) await session.clearStorage()
}
