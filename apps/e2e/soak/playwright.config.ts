import { defineConfig } from '@playwright/test'
import base from '../../../playwright.config.ts'

export default defineConfig({ ...base, projects: [{ name: 'soak', testDir: '.' }], timeout: 0 })
