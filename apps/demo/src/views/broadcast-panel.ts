import { html, nothing, type TemplateResult } from 'lit'
import { formatBytes } from 'tabcast'
import { isFileSetName, selectInputFiles } from '../files/file-selection.ts'
import { getSampleMeta } from '../room/broadcast-meta.ts'
import type { RoomItem } from '../room/items.ts'
import type { RoomSession } from '../room/room-session.ts'
import { renderFilePicker } from './controls.ts'
import { formatDownloadState, renderDownloadStatus } from './download-status.ts'
import { formatRate } from './format.ts'
import { renderSaveButton } from './item-list.ts'
import { renderFirstSteps, renderInviteHint } from './welcome.ts'

/** The visualizer, under the selected item's name and actions, or beside the first steps if the room is empty. */
export function renderBroadcastPanel(session: RoomSession, item: RoomItem | undefined): TemplateResult {
  const { mesh } = session
  const renderEmpty = () =>
    mesh.isDriver ? renderFirstSteps(session) : html`<h2 id="panel-title">The tabs in this room</h2>`
  // The item's own handle can belong to a closed tab's store.
  const broadcast = item && session.peers.self.broadcasts.get(item.latest.id)
  return html`
    <section class="card broadcast-panel ${!item && mesh.isDriver ? 'welcome' : ''}" aria-labelledby="panel-title">
      ${item ? renderHeading(session, item) : renderEmpty()}
      <tabcast-visualizer .mesh=${mesh} .broadcast=${broadcast}></tabcast-visualizer>
    </section>
  `
}

function renderHeading(session: RoomSession, item: RoomItem): TemplateResult {
  const { latest, title } = item
  const sample = getSampleMeta(latest)
  const isComplete = formatDownloadState(session, item) === 'Complete'
  return html`
    <header class="heading">
      <div>
        <h2 id="panel-title"><bdi>${title}</bdi></h2>
        <p class="facts">
          <span>${formatBytes(latest.size)} · ${latest.strategy} strategy · ${new Date(latest.version).toLocaleTimeString()}</span>
          ${sample && html`<span class="tag">Upload limit: ${formatRate(sample.uploadBytesPerSecond)}</span>`}
        </p>
      </div>
      <div class="actions">${session.mesh.isDriver ? renderDriverActions(session, item) : nothing}${renderSaveButton(session, item)}</div>
    </header>
    <p class="visually-hidden" role="status">${title}: ${isComplete ? 'complete' : 'not complete'}</p>
    ${renderDownloadStatus(session, item)} ${session.poller.tabCount === 1 && item.isSample ? renderInviteHint(true) : nothing}
  `
}

function renderDriverActions(session: RoomSession, item: RoomItem): TemplateResult {
  const { feedback } = session
  const destroy = async () => {
    const prompt = {
      title: `Destroy “${item.title}”?`,
      message: 'Every tab drops its copy for good. Saved files stay.',
      choices: ['Destroy'],
    }
    if (item.isSample || (await feedback.showPrompt(prompt))) await session.removeItem('destroy', item)
  }
  const unpersist = () => feedback.reportFailure(session.removeItem('unpersist', item))
  return html`
    ${renderNewVersionButton(session, item)}
    <button title="Drop every copy but the publisher’s" @click=${unpersist}>Unpersist</button>
    <button title="Drop every copy for good" @click=${() => feedback.reportFailure(destroy())}>Destroy</button>
  `
}

function renderNewVersionButton({ feedback, experiments, sharing }: RoomSession, item: RoomItem): unknown {
  const { latest, title } = item
  if (getSampleMeta(latest)?.sample === 'cities') {
    const update = () =>
      feedback.startUniqueTask('Moving one city', (options) => experiments.updateCities(latest, options))
    return html`<button title="Move one city and publish the table again" @click=${update}>New version</button>`
  }
  if (!latest.name || (latest.kind !== 'file' && latest.kind !== 'folder')) return nothing
  const share = async (files: File[]) => sharing.shareNewVersion(item, selectInputFiles(files))
  const kind = latest.kind === 'file' || isFileSetName(title) ? 'files' : 'folder'
  return renderFilePicker('New version', kind, (files) => feedback.reportFailure(share(files)))
}
