import { once } from 'node:events'
import { connect } from 'node:net'

const BROWSER =
  'Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/131.0.0.0 Safari/537.36'
const CONTENT_LENGTH = /\r\ncontent-length: (\d+)/i

export function requestHead(method, path, ...headers) {
  const usual = ['Host: 127.0.0.1', `User-Agent: ${BROWSER}`, 'Accept: application/json']
  return Buffer.from([`${method} ${path} HTTP/1.1`, ...usual, ...headers, '', ''].join('\r\n'))
}

export async function openSocket(port) {
  const socket = connect({ port, host: '127.0.0.1', noDelay: true })
  await once(socket, 'connect')
  return socket
}

/**
 * A keep-alive connection with one request at a time. Node's own client costs more than the servers under test, and
 * would leave them half idle. This one only understands a 200 with a Content-Length, and rejects anything else.
 */
export class Connection {
  #socket
  #received = ''
  #waiting

  static async open(port) {
    return new Connection(await openSocket(port))
  }

  constructor(socket) {
    this.#socket = socket
    socket.on('data', (chunk) => this.#read(chunk))
    socket.on('error', (error) => this.#waiting?.reject(error))
    socket.on('close', () => this.#waiting?.reject(new Error('The server closed a connection without answering')))
  }

  get isOpen() {
    return this.#socket.writable
  }

  write(bytes) {
    this.#socket.write(bytes)
  }

  /** Sends a request, or the rest of one, and resolves when the whole response is in. */
  send(bytes) {
    return new Promise((resolve, reject) => {
      if (!this.isOpen) throw new Error('The server has closed the connection')
      this.#waiting = { resolve, reject }
      this.write(bytes)
    })
  }

  /** A reset leaves no port in TIME_WAIT to slow down the next run. */
  close() {
    if (this.isOpen) this.#socket.resetAndDestroy()
  }

  #read(chunk) {
    this.#received += chunk.toString('latin1')
    const received = this.#received
    const headEnd = received.indexOf('\r\n\r\n')
    if (headEnd === -1) return
    const length = CONTENT_LENGTH.exec(received)?.[1]
    if (length === undefined || !received.startsWith('HTTP/1.1 200')) {
      this.#socket.destroy(new Error(`Expected a 200 with a Content-Length, but got:\n${received}`))
    } else if (received.length >= headEnd + 4 + Number(length)) {
      this.#received = ''
      this.#waiting?.resolve()
    }
  }
}
