/** Sends the value to a socket.io server, which emits it to every other tab. */
import { io } from 'socket.io-client'
import type { AdapterFactory } from './adapter.ts'

export const createAdapter: AdapterFactory = ({ trackerUrl }) => {
  const socket = io(trackerUrl, { transports: ['websocket'], autoConnect: false })
  const connect = () => new Promise<void>((resolve) => socket.connect().once('connect', resolve))

  return {
    createRoom: () => connect().then(() => ''),
    joinRoom: connect,

    async publishValue(value) {
      socket.emit('broadcast', value)
      return ''
    },

    readValue: () =>
      new Promise((resolve) => socket.once('broadcast', (buffer) => resolve(new Uint8Array(buffer)))),
  }
}
