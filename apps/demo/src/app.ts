import pLimit from 'p-limit'
import { createRoom, executorKeyOf } from 'tabcast'
import { findInviteRedirect } from './browser/own-invite.ts'
import { consumeAddressKey, setAddress } from './browser/room-address.ts'
import { RoomList } from './browser/room-list.ts'
import { TabSlotAllocator } from './browser/tab-slots.ts'
import { fetchServerAddresses, type ServerAddresses } from './room/invite.ts'
import { RoomSession, type RoomSessionContext } from './room/room-session.ts'
import type { Feedback } from './tasks/feedback.ts'

/** The page's root model: the saved rooms, and the session in the current one. */
export class DemoApp {
  session: RoomSession
  /** What an invited tab shows. `undefined` until the visualizer is first opened, which starts the telemetry. */
  invitedView: 'files' | 'visualizer' | undefined
  readonly roomList: RoomList
  readonly feedback: Feedback
  readonly serverAddresses: ServerAddresses | undefined
  readonly #context: RoomSessionContext
  readonly #mutex = pLimit(1)

  private constructor(
    context: RoomSessionContext,
    session: RoomSession,
    addresses: ServerAddresses | undefined,
  ) {
    this.#context = context
    this.session = session
    this.roomList = context.roomList
    this.feedback = context.feedback
    this.serverAddresses = addresses
  }

  /** Resolves to `undefined` if the tab is being redirected. */
  static async start(feedback: Feedback): Promise<DemoApp | undefined> {
    const key = consumeAddressKey()
    const [slots, roomList] = [new TabSlotAllocator(), new RoomList()]
    const [addresses] = await Promise.all([fetchServerAddresses(), roomList.refresh()])
    const redirectUrl = key && (await findInviteRedirect(key, roomList, addresses))
    if (redirectUrl) {
      location.replace(redirectUrl)
      return undefined
    }
    const room = await roomList.add(key ?? (await roomList.getDefaultKey()))
    setAddress(room)
    const slot = await slots.claimSlot()
    const context = { slot, slots, roomList, feedback }
    return new DemoApp(context, await RoomSession.open(context, room), addresses)
  }

  /** Follows a link that was opened in this tab. The address stays the current room's unless the tab switches. */
  async handleAddressChange(): Promise<void> {
    let key: string | undefined
    try {
      key = consumeAddressKey()
    } finally {
      setAddress(this.session.room)
    }
    if (key) await this.switchRoom(key)
  }

  createRoom(name: string): Promise<void> {
    return this.switchRoom(createRoom().driverKey, name)
  }

  switchRoom(key: string, name?: string): Promise<void> {
    return this.#mutex(async () => {
      const { room, isUnsafeToClose } = this.session
      const isSameRoom = executorKeyOf(key) === room.executorKey
      if (isSameRoom && (room.driverKey || key === room.executorKey)) return
      if (!isSameRoom && isUnsafeToClose && !(await this.#confirmSwitch())) return
      await this.session.close()
      await this.#enterRoom(key, name)
    })
  }

  /** After confirmation, deletes this browser's key and data for the current room, and enters another. */
  leaveRoom(): Promise<void> {
    return this.#mutex(async () => {
      const { session, roomList } = this
      await session.peers.refresh(false)
      if (session.peers.otherTabCount > 0)
        throw new Error(`Close this browser’s other tabs in “${session.name}” first.`)
      const listItems = session.listLastCopies()
      const message = [
        'This browser forgets the room and deletes what it stored there. Saved files stay.',
        session.mesh.isDriver && 'You can only share there again if you have exported the key.',
        session.removals.pending.length > 0 && 'Removals that are still pending are lost.',
        listItems.length > 0 && 'It has the last known copy of:',
      ]
        .filter(Boolean)
        .join(' ')
      const title = `Leave “${session.name}”?`
      if (!(await this.feedback.showPrompt({ title, message, listItems, choices: ['Leave'] }))) return
      await session.close()
      await session.peers.deleteRoomData()
      await roomList.remove(session.room)
      await this.#enterRoom(roomList.rooms[0]?.executorKey ?? (await roomList.getDefaultKey()))
    })
  }

  async #confirmSwitch(): Promise<boolean> {
    const { session } = this
    const choice = await this.feedback.showPrompt({
      title: `Switch away from “${session.name}”?`,
      message:
        'What this browser stored there stays, but this tab sends nothing to that room until you return.',
      listItems: [
        ...session.items
          .filter((item) => session.isOnlySource(item))
          .map(({ title }) => `Only this browser has ${title}`),
        ...session.removals.pending.map(({ title }) => `The removal of ${title} is pending`),
        ...[...this.feedback.tasks].map(({ title }) => `${title} will be cancelled`),
      ],
      choices: ['Switch'],
    })
    return choice !== undefined
  }

  async #enterRoom(key: string, name?: string): Promise<void> {
    const room = await this.roomList.add(key)
    setAddress(room)
    this.feedback.notices.clear()
    this.session = await RoomSession.open(this.#context, name ? { ...room, name } : room)
    this.invitedView = undefined
  }
}
