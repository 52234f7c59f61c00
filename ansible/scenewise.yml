# Backs up every camera, then installs or upgrades Scenewise on a few at a time.
#
#   make bundle
#   ansible-playbook -i site/inventory.json -u pi -K ansible/scenewise.yml [--tags backup|upgrade]

- name: Back up settings, events and learning
  hosts: cameras
  become: true
  gather_facts: false
  tags: backup
  vars:
    backups: "{{ inventory_dir }}/backups"
    folder: "{{ backups }}/{{ inventory_hostname }}"
    draft: /var/cache/scenewise-backup.zip
  tasks:
    - name: Look for Scenewise
      ansible.builtin.stat:
        path: /usr/local/bin/scenewise
      register: command

    - when: command.stat.exists
      block:
        - name: Make a private folder for it, as settings hold passwords
          ansible.builtin.file:
            path: "{{ folder }}"
            state: directory
            mode: "0700"
          delegate_to: localhost
          become: false

        - name: Pack the state
          ansible.builtin.command: /usr/local/bin/scenewise backup {{ draft }}

        - name: Fetch that
          ansible.builtin.fetch:
            src: "{{ draft }}"
            dest: "{{ folder }}/{{ now(utc=true, fmt='%Y-%m-%dT%H%M%SZ') }}.zip"
            flat: true

        - name: Pack the state of each further camera that has been set up
          ansible.builtin.command:
            cmd: /usr/local/bin/scenewise backup --state /var/lib/scenewise-{{ item }} {{ draft }}.{{ item }}
            removes: /var/lib/scenewise-{{ item }}/lock
          loop: "{{ further_cameras | default([]) }}"
          register: packed

        - name: Fetch those
          ansible.builtin.fetch:
            src: "{{ draft }}.{{ item }}"
            dest: "{{ folder }}/{{ item }}-{{ now(utc=true, fmt='%Y-%m-%dT%H%M%SZ') }}.zip"
            flat: true
          loop: "{{ packed.results | default([]) | select('changed') | map(attribute='item') | list }}"
      always:
        - name: Tidy up
          ansible.builtin.file:
            path: "{{ draft }}{{ '.' ~ item if item else '' }}"
            state: absent
          loop: "{{ [''] + further_cameras | default([]) }}"

- name: Install or upgrade
  hosts: cameras
  become: true
  gather_facts: false
  tags: upgrade
  serial: [1, 2, 10]
  # A failure stops the rest. A camera that is off is no failure: it waits for the next run.
  max_fail_percentage: 0
  vars:
    bundle: "{{ playbook_dir }}/../dist/scenewise-arm64"
    settings: "{{ inventory_dir }}/cameras/{{ inventory_hostname }}.toml"
    copy: /var/cache/scenewise-bundle
    patience: 180
  tasks:
    - name: See whether the camera is on, and has been set up
      ansible.builtin.stat:
        path: /var/lib/scenewise/scenewise.toml
      register: present
      ignore_unreachable: true

    - when: present is not unreachable
      vars:
        is_new: "{{ not present.stat.exists and settings is file }}"
        sums: "{{ lookup('ansible.builtin.file', bundle ~ '/SHA256SUMS').splitlines() }}"
      block:
        - name: See which of the bundle's files the camera already has
          ansible.builtin.shell: |
            install -d -m 700 {{ copy }} {{ copy }}/wheels {{ copy }}/installer
            cd {{ copy }} && find . -type f -exec sha256sum {} +
          register: held
          changed_when: false

        - name: Remove those of older bundles
          ansible.builtin.file:
            path: "{{ copy }}/{{ item }}"
            state: absent
          loop: >-
            {{ held.stdout_lines | difference(sums) | map('split', '  ') | map('last')
               | reject('equalto', './SHA256SUMS') }}

        - name: Send the others
          ansible.builtin.copy:
            src: "{{ bundle }}/{{ item }}"
            dest: "{{ copy }}/{{ item }}"
            mode: "0600"
          loop: >-
            {{ sums | difference(held.stdout_lines) | map('split', '  ') | map('last') | list
               + ['SHA256SUMS'] }}

        - name: Send a new camera its settings
          ansible.builtin.copy:
            src: "{{ settings }}"
            dest: /run/scenewise-settings.toml
            mode: "0600"
          when: is_new

        - name: Run the installer
          ansible.builtin.command: >-
            bash {{ copy }}/install.sh {{ '--settings /run/scenewise-settings.toml' if is_new else '' }}
          environment:
            SCENEWISE_PATIENCE: "{{ patience }}"
          register: installer
          changed_when: "'already installed' not in installer.stdout"

        - name: Create the state directory of each further camera
          ansible.builtin.file:
            path: /var/lib/scenewise-{{ item }}
            state: directory
            owner: scenewise
            group: scenewise
            mode: "0700"
          loop: "{{ further_cameras | default([]) }}"

        - name: Send each new one its settings
          ansible.builtin.copy:
            src: "{{ inventory_dir }}/cameras/{{ item | regex_replace('[_-]+', '-') | trim('-') }}.toml"
            dest: /var/lib/scenewise-{{ item }}/scenewise.toml
            owner: scenewise
            group: scenewise
            mode: "0600"
            force: false
          loop: "{{ further_cameras | default([]) }}"

        - name: Start them
          ansible.builtin.systemd_service:
            name: scenewise@{{ item }}.service
            enabled: true
            state: started
          loop: "{{ further_cameras | default([]) }}"
      always:
        - name: Take those settings away again
          ansible.builtin.file:
            path: /run/scenewise-settings.toml
            state: absent
          when: is_new
