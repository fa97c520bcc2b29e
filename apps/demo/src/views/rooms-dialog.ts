import { html, nothing, type TemplateResult } from 'lit'
import type { DemoApp } from '../app.ts'
import { parseRoomKey } from '../browser/room-address.ts'
import { getRoomName, type SavedRoom } from '../browser/room-list.ts'
import { closeDialogs, openDialog, renderTextForm } from './controls.ts'

const MAX_LINK_LENGTH = 2000

export function renderRoomsDialog(app: DemoApp): TemplateResult {
  const { session, roomList, feedback } = app
  const { isDriver } = session.mesh
  const closeAndRun = (action: () => Promise<void>) => {
    closeDialogs()
    feedback.reportFailure(action())
  }
  const renderRoom = (room: SavedRoom) => html`
    <li>
      <button @click=${() => closeAndRun(() => app.switchRoom(room.executorKey))}>
        <bdi>${getRoomName(room)}</bdi><small>${room.driverKey ? 'You can share' : 'Invited'}</small>
      </button>
    </li>
  `
  const otherRooms = roomList.rooms.filter(({ executorKey }) => executorKey !== session.room.executorKey)
  const renameForm = renderTextForm({
    label: 'Room name',
    buttonLabel: 'Rename room',
    value: session.name,
    onSubmit: (name) => closeAndRun(() => session.renameRoom(name)),
  })
  return html`
    <dialog id="rooms" aria-labelledby="rooms-title">
      <h2 id="rooms-title">Rooms</h2>
      <h3>This room</h3>
      ${isDriver ? renameForm : html`<p>You were invited to <bdi>${session.name}</bdi>.</p>`}
      <div class="row">
        ${isDriver ? html`<button @click=${() => openDialog('driver-key')}>Export key</button>` : nothing}
        <button @click=${() => closeAndRun(() => app.leaveRoom())}>Leave room</button>
      </div>
      <h3>Other rooms</h3>
      ${otherRooms.length > 0 ? html`<ul class="room-list">${otherRooms.map(renderRoom)}</ul>` : nothing}
      ${renderTextForm({ label: 'Name of a new room', buttonLabel: 'Create', onSubmit: (name) => closeAndRun(() => app.createRoom(name)) })}
      ${renderTextForm({
        label: 'Invite link or exported key',
        buttonLabel: 'Join',
        maxLength: MAX_LINK_LENGTH,
        onSubmit: (text) => closeAndRun(async () => app.switchRoom(parseRoomKey(text))),
      })}
      <div class="actions"><button autofocus @click=${closeDialogs}>Done</button></div>
    </dialog>
  `
}
