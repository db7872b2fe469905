<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x3" complete_nodeset="0x3">
    <info name="Description" value="8 GPUs and 32 EFA devices: 2 and 8 behind each switch"/>
    <object type="Package" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1">
      <object type="NUMANode" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[10-12]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[11-12]" pci_busid="0000:10:00.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[12-12]" pci_busid="0000:11:00.0">
            <object type="PCIDev" pci_busid="0000:12:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_0" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:12:01.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_1" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:12:02.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_2" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:12:03.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_3" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:12:04.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_4" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:12:05.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_5" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:12:06.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_6" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:12:07.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_7" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:12:08.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            <object type="PCIDev" pci_busid="0000:12:09.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
          </object>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[30-32]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[31-32]" pci_busid="0000:30:00.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[32-32]" pci_busid="0000:31:00.0">
            <object type="PCIDev" pci_busid="0000:32:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_8" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:32:01.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_9" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:32:02.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_10" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:32:03.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_11" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:32:04.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_12" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:32:05.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_13" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:32:06.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_14" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:32:07.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_15" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:32:08.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            <object type="PCIDev" pci_busid="0000:32:09.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2">
      <object type="NUMANode" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x2" complete_nodeset="0x2"/>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[50-52]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[51-52]" pci_busid="0000:50:00.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[52-52]" pci_busid="0000:51:00.0">
            <object type="PCIDev" pci_busid="0000:52:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_16" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:52:01.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_17" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:52:02.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_18" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:52:03.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_19" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:52:04.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_20" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:52:05.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_21" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:52:06.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_22" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:52:07.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_23" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:52:08.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            <object type="PCIDev" pci_busid="0000:52:09.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
          </object>
        </object>
      </object>
      <object type="Bridge" bridge_type="0-1" bridge_pci="0000:[70-72]">
        <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[71-72]" pci_busid="0000:70:00.0">
          <object type="Bridge" bridge_type="1-1" bridge_pci="0000:[72-72]" pci_busid="0000:71:00.0">
            <object type="PCIDev" pci_busid="0000:72:00.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_24" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:72:01.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_25" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:72:02.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_26" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:72:03.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_27" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:72:04.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_28" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:72:05.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_29" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:72:06.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_30" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:72:07.0" pci_type="0200 [1d0f:efa1] [0000:0000] 00" pci_link_speed="16">
              <object type="OSDev" name="efa_31" osdev_type="3"/>
            </object>
            <object type="PCIDev" pci_busid="0000:72:08.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
            <object type="PCIDev" pci_busid="0000:72:09.0" pci_type="0302 [10de:2330] [0000:0000] 00" pci_link_speed="63"/>
          </object>
        </object>
      </object>
    </object>
  </object>
</topology>
