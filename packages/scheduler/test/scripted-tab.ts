import { Bitfield, KiB } from '#protocol'
import { Scheduler } from '#scheduler'
import { createSeededRandom } from '../../../apps/bench/src/simulator/simulation.ts'

/** A scheduler with one broadcast, to which a test feeds the events. Each method returns the commands. */
export function createScriptedTab(strategy, options = {}) {
  const { pieceCount = 64 } = options
  const scheduler = new Scheduler('self.0', createSeededRandom(1))
  const id = 'broadcast'
  scheduler.addBroadcast({
    id,
    strategy,
    publisher: 'publisher',
    pieceCount,
    manifestPieceCount: 1,
    pieceBytes: 16 * KiB,
    hasMirror: false,
    ...options,
  })
  const tab = {
    nowMs: 0,
    allPieces: [...Array(pieceCount).keys()],
    dispatch: (event) => scheduler.handleEvent(id, event, tab.nowMs),
    requirePieces: (pieces) => tab.dispatch({ type: 'require', pieces: new Bitfield(pieceCount, pieces) }),
    receiveMessage: (peer, message) => tab.dispatch({ type: 'message', peer, message }),
    receiveHandshake: (peer, pieces = [], batchPieces = 1) =>
      tab.receiveMessage(peer, {
        type: 'handshake',
        bitfield: new Bitfield(pieceCount, pieces).bytes,
        reading: true,
        batchPieces,
      }),
    receiveBatch: (from, ...pieces) =>
      tab.dispatch({ type: 'arrived', from, pieces, bytes: pieces.length * 16 * KiB }),
    advanceClock(ms) {
      tab.nowMs += ms
      return scheduler.handleTimer(tab.nowMs)
    },
  }
  return tab
}

export const filterCommands = (commands, type) => commands.filter((command) => command.type === type)
export const getCommandPieces = (commands, type) =>
  filterCommands(commands, type).flatMap(({ pieces }) => pieces)

/** Returns the pieces of the messages of one type, to `recipient` or to any peer. */
export const getMessagePieces = (commands, type, recipient) =>
  filterCommands(commands, 'send')
    .filter(({ peer, message }) => message.type === type && (recipient === undefined || peer === recipient))
    .flatMap(({ message }) => message.pieces)
